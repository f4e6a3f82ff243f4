#include "core/eval/cuda/source.h"

#include <stdio.h>
#include <stdlib.h>

#include "core/wide.h"

enum { SHORT_KERNEL = 128 }; /* in steps, for all of a thread's elements */

static const char *scalar_name(XDType scalar) {
#define NAME(SCALAR, bytes) [SCALAR] = #SCALAR,
    static const char *const names[] = {SCALAR_TYPES(NAME)};
#undef NAME
    return names[scalar];
}

/* The suffix of a step's wide type. */
static const char *suffix(const Step *step) {
    return xm_dtype_name(wide_of(step->dtype));
}

static void put_operands(FILE *out, const char *list, const Form *form, int begin, int end) {
    static const char *const ways[] = {
        [ALONG] = "ALONG", [REPEATED] = "REPEATED", [STRIDED] = "STRIDED", [STAGED] = "STAGED"};
    fprintf(out, "#define %s(X)", list);
    for (int k = begin; k < end; k++)
        fprintf(out, " X(%d, %zu, %s)", k, xm_dtype_size(form->dtype[k]), ways[form->way[k]]);
    fputc('\n', out);
}

/* A formula takes a, b, c, p and q, whichever it uses. */
static void put_formula(FILE *out, const Step *step) {
    int inputs = input_count_of(step->action);
    fprintf(out, "%s_%s(", formula_name(step->action), suffix(step));
    for (int place = 0; place < MAX_INPUTS + MAX_NUMBERS; place++) {
        int argument = place < MAX_INPUTS ? place : place - MAX_INPUTS + inputs;
        fputs(place > 0 ? ", " : "", out);
        if (argument < (place < MAX_INPUTS ? inputs : argument_count_of(step->action)))
            fprintf(out, "v%d", step->argument[argument]);
        else
            fputs("{}", out);
    }
    fputc(')', out);
}

/* Returns how many numbers they take. */
static int put_steps(FILE *out, const Form *form, const Program *program) {
    int numbers = 0;
    fputs("#define STEPS", out);
    for (int s = 0; s < program->count; s++) {
        const Step *step = &program->step[s];
        int first = step->argument[0];
        fprintf(out, step->action == STORE ? " \\\n    " : " \\\n    auto v%d = ", s);
        if (step->action == STORE)
            fprintf(out, "STORE(%s, %d, %s, v%d)", suffix(&program->step[first]), (int)step->operand,
                    scalar_name(step->dtype), first);
        else if (step->action == LOAD)
            fprintf(out, "LOAD(%s, %d, %s)", suffix(step), (int)step->operand,
                    scalar_name(form->dtype[step->operand]));
        else if (step->action == FORMULA_CONSTANT)
            fprintf(out, "NUMBER(%s, %d)", suffix(step), numbers++);
        else if (step->action == FORMULA_COPY)
            fprintf(out, "CAST(%s, %s, %s, v%d)", suffix(step), scalar_name(step->dtype),
                    suffix(&program->step[first]), first);
        else
            put_formula(out, step);
        fputc(';', out);
    }
    fputc('\n', out);
    return numbers;
}

char *kernel_source(const Form *form, const Program *program) {
    char *text = NULL;
    size_t length = 0;
    FILE *out = open_memstream(&text, &length);
    if (out) {
        if (program->count * form->pack * form->rows <= SHORT_KERNEL)
            fputs("#define IS_SHORT\n", out);
        put_operands(out, "RESULTS", form, 0, form->results);
        put_operands(out, "INPUTS", form, form->results, form->operands);
        int numbers = put_steps(out, form, program);
        fprintf(out,
                "constexpr int RANK = %d, PACK = %d, ROWS = %d, THREADS = %d, OPERANDS = %d, NUMBERS = %d;\n"
                "constexpr int TILE_PACKS = %d;\n"
                "#include \"core/eval/cuda/kernel.cuh\"\n",
                form->rank, form->pack, form->rows, form->threads, form->operands, numbers, form->tile_packs);
        bool has_failed = ferror(out);
        if (fclose(out) == 0 && !has_failed && text)
            return text;
    }
    free(text);
    (void)fail_records();
    return NULL;
}
