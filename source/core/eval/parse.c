/* Recursive descent, with precedence climbing for the binary operators. Each function that parses leaves its
 * value as the latest term. */
#include "core/eval/parse.h"

#include <locale.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "core/map/rules.h"

#define DIGITS "0123456789"
#define NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyz_ABCDEFGHIJKLMNOPQRSTUVWXYZ" DIGITS

enum { LONGEST_QUOTE = 40 }; /* of the formula, in a message */

typedef struct {
    const char *text;
    const char *next; /* never a space */
    size_t operand_count;
    bool is_rule;
    int depth;
    Syntax *syntax;
} Parser;

typedef XStatus Parse(Parser *parser);
static Parse conditional, unary;

/* ---- characters ---- */

static int column(const Parser *parser) {
    return (int)(parser->next - parser->text) + 1;
}

static void advance(Parser *parser, size_t length) {
    for (parser->next += length; *parser->next == ' ' || (*parser->next >= '\t' && *parser->next <= '\r');)
        parser->next++;
}

static bool take(Parser *parser, char symbol) {
    bool is_next = *parser->next == symbol;
    if (is_next)
        advance(parser, 1);
    return is_next;
}

static XStatus fail_expecting(const Parser *parser, const char *wanted) {
    unsigned char found = (unsigned char)*parser->next;
    if (found == '\0')
        return fail_at(XM_ERR_ARGUMENT, column(parser), "the formula ends where %s is expected", wanted);
    if (found < ' ' || found > '~')
        return fail_at(XM_ERR_ARGUMENT, column(parser),
                       "%s is expected, not the byte 0x%02x: a formula is printable ASCII", wanted, found);
    int length = (int)clamp_size(strspn(parser->next, NAME_CHARACTERS), 1, LONGEST_QUOTE);
    return fail_at(XM_ERR_ARGUMENT, column(parser), "%s is expected, not '%.*s'", wanted, length,
                   parser->next);
}

/* ---- terms ---- */

static uint16_t latest(const Parser *parser) {
    return (uint16_t)(parser->syntax->count - 1);
}

static XStatus add_term(Parser *parser, int at, Step term) {
    Syntax *syntax = parser->syntax;
    syntax->column[syntax->count] = (uint16_t)at;
    syntax->term[syntax->count++] = term;
    return XM_OK;
}

static bool is_number(const Parser *parser, uint16_t term) {
    return parser->syntax->term[term].action == FORMULA_CONSTANT;
}

/* For what follows the symbol at a column, one level down. */
static XStatus nested(Parser *parser, int at, Parse *parse) {
    if (++parser->depth > XM_MAX_FORMULA_DEPTH)
        return fail_at(XM_ERR_ARGUMENT, at, "the formula nests deeper than %d", XM_MAX_FORMULA_DEPTH);
    TRY(parse(parser));
    parser->depth--;
    return XM_OK;
}

static XStatus number(Parser *parser) {
    int at = column(parser);
    locale_t plain = newlocale(LC_ALL_MASK, "C", (locale_t)0);
    if (!plain)
        return fail_records();
    char *end = NULL;
    double value = strtod_l(parser->next, &end, plain);
    size_t digits = (size_t)(end - parser->next);
    bool is_float = strcspn(parser->next, strncasecmp(parser->next, "0x", 2) == 0 ? ".pP" : ".eE") < digits;
    bool is_single = is_float && (*end == 'f' || *end == 'F');
    if (is_single)
        value = strtof_l(parser->next, NULL, plain);
    freelocale(plain);
    size_t length = digits + is_single;
    size_t surplus = strspn(parser->next + length, NAME_CHARACTERS ".");
    if (surplus > 0 || isinf(value))
        return fail_at(XM_ERR_ARGUMENT, at, "%.*s is %s", (int)min_size(length + surplus, LONGEST_QUOTE),
                       parser->next,
                       surplus > 0 ? "not a number"
                       : is_single ? "too large for a float"
                                   : "too large for a double");
    advance(parser, length);
    return add_term(parser, at, (Step){FORMULA_CONSTANT, is_float ? XM_F64 : 0, .number = value});
}

/* ---- names ---- */

typedef struct {
    const char *start;
    int length, column;
} Name;

static bool is_named(Name name, const char *word) {
    return *word == *name.start && strncmp(word, name.start, (size_t)name.length) == 0 && !word[name.length];
}

static bool is_public(FormulaId formula) {
    return formula != FORMULA_CONSTANT && formula != FORMULA_COPY && formula != FORMULA_TRUNCATED_DIVIDE &&
           !strstr(formula_name(formula), "_backward");
}

static bool find_function(const Parser *parser, Name name, Step *term) {
    static const struct {
        const char *name;
        uint8_t formula;
    } aliases[] = {{"max", FORMULA_MAXIMUM}, {"min", FORMULA_MINIMUM},  {"pow", FORMULA_POWER},
                   {"fabs", FORMULA_ABS},    {"isnan", FORMULA_IS_NAN}, {"isfinite", FORMULA_IS_FINITE}};
    for (unsigned id = 0; id < FORMULA_COUNT; id++)
        if (is_named(name, formula_name(id)) && (parser->is_rule || is_public(id)))
            return *term = (Step){(uint8_t)id}, true;
    for (size_t i = 0; i < COUNT_OF(aliases); i++)
        if (is_named(name, aliases[i].name))
            return *term = (Step){aliases[i].formula}, true;
    for (XDType scalar = XM_BOOL; !scalar_is_opaque(scalar); scalar++)
        if (is_named(name, xm_dtype_name(scalar)))
            return *term = (Step){FORMULA_COPY, (uint8_t)scalar}, true;
    return false;
}

static XStatus fail_naming(Name name, const char *problem) {
    return fail_at(XM_ERR_ARGUMENT, name.column, "%.*s %s", (int)min_size((size_t)name.length, LONGEST_QUOTE),
                   name.start, problem);
}

static XStatus arguments(Parser *parser, Name name, Step *call) {
    static const char *const counts[] = {"", "takes 1 argument", "takes 2 arguments", "takes 3 arguments"};
    int wanted = argument_count_of(call->action);
    int count = 0;
    do {
        if (count == wanted || (count == 0 && *parser->next == ')'))
            return fail_naming(name, counts[wanted]);
        TRY(nested(parser, name.column, conditional));
        call->argument[count++] = latest(parser);
    } while (take(parser, ','));
    if (!take(parser, ')'))
        return fail_expecting(parser, count < wanted ? "an operator or ','" : "an operator or ')'");
    return count < wanted ? fail_naming(name, counts[wanted]) : XM_OK;
}

static XStatus function_call(Parser *parser, Name name) {
    Step call;
    if (!find_function(parser, name, &call))
        return fail_naming(name, "is not a function");
    TRY(arguments(parser, name, &call));
    const uint16_t *argument = call.argument;
    for (int i = input_count_of(call.action); i < argument_count_of(call.action); i++) {
        if (is_number(parser, argument[i]))
            continue;
        if (call.action != FORMULA_CLIP)
            return fail_at(XM_ERR_ARGUMENT, name.column, "%s takes a plain number as its argument %d",
                           formula_name(call.action), i + 1);
        TRY(add_term(parser, name.column, (Step){FORMULA_MAXIMUM, .argument = {argument[0], argument[1]}}));
        return add_term(parser, name.column,
                        (Step){FORMULA_MINIMUM, .argument = {latest(parser), argument[2]}});
    }
    return add_term(parser, name.column, call);
}

static XStatus named(Parser *parser, Name name) {
    static const struct {
        const char *name;
        double value;
    } constants[] = {{"inf", INFINITY}, {"nan", NAN}, {"pi", M_PI}};
    advance(parser, (size_t)name.length);
    if (take(parser, '('))
        return function_call(parser, name);
    if (name.length == 1 && *name.start >= 'a') {
        int letter = *name.start - 'a';
        if ((size_t)letter >= parser->operand_count)
            return fail_at(XM_ERR_ARGUMENT, name.column, "%c is operand %d, but the list has %zu",
                           *name.start, letter + 1, parser->operand_count);
        parser->syntax->letters |= 1U << letter;
        return add_term(parser, name.column, (Step){LOAD, .operand = letter});
    }
    for (size_t i = 0; i < COUNT_OF(constants); i++)
        if (is_named(name, constants[i].name))
            return add_term(parser, name.column, (Step){FORMULA_CONSTANT, .number = constants[i].value});
    return fail_naming(name, find_function(parser, name, &(Step){0})
                                 ? "is a function, and needs its arguments in brackets"
                                 : "is unknown: operands are the letters a to z");
}

/* ---- operators, from the tightest on ---- */

static XStatus primary(Parser *parser) {
    int at = column(parser);
    if (*parser->next && strchr(DIGITS ".", *parser->next))
        return number(parser);
    if (take(parser, '(')) {
        TRY(nested(parser, at, conditional));
        return take(parser, ')') ? XM_OK : fail_expecting(parser, "an operator or ')'");
    }
    int length = (int)strspn(parser->next, NAME_CHARACTERS);
    return length > 0 ? named(parser, (Name){parser->next, length, at}) : fail_expecting(parser, "a value");
}

static XStatus unary(Parser *parser) {
    int at = column(parser);
    char symbol = *parser->next;
    if (symbol != '+' && symbol != '-' && symbol != '!')
        return primary(parser);
    advance(parser, 1);
    TRY(nested(parser, at, unary));
    if (symbol == '+')
        return XM_OK;
    if (symbol == '!' || !is_number(parser, latest(parser)))
        return add_term(
            parser, at,
            (Step){symbol == '!' ? FORMULA_LOGICAL_NOT : FORMULA_NEGATE, .argument = {latest(parser)}});
    Step *literal = &parser->syntax->term[latest(parser)];
    literal->number = -literal->number;
    parser->syntax->column[latest(parser)] = (uint16_t)at;
    return XM_OK;
}

typedef struct {
    char symbol[3];
    uint8_t precedence, formula;
    const char *advice; /* for one that only other languages have */
} Operator;

static const Operator *next_operator(const Parser *parser) {
    enum { FOREIGN = UINT8_MAX };
    static const Operator operators[] = {{"||", 1, FORMULA_LOGICAL_OR},
                                         {"&&", 2, FORMULA_LOGICAL_AND},
                                         {"==", 3, FORMULA_EQUAL},
                                         {"!=", 3, FORMULA_NOT_EQUAL},
                                         {"<=", 4, FORMULA_LESS_EQUAL},
                                         {">=", 4, FORMULA_GREATER_EQUAL},
                                         {"**", FOREIGN, .advice = "a power is pow(a, b)"},
                                         {"//", FOREIGN, .advice = "write floor_divide(a, b)"},
                                         {"<", 4, FORMULA_LESS},
                                         {">", 4, FORMULA_GREATER},
                                         {"+", 5, FORMULA_ADD},
                                         {"-", 5, FORMULA_SUBTRACT},
                                         {"*", 6, FORMULA_MULTIPLY},
                                         {"/", 6, FORMULA_DIVIDE},
                                         {"%", 6, FORMULA_FMOD},
                                         {"^", FOREIGN, .advice = "a power is pow(a, b)"},
                                         {"&", FOREIGN, .advice = "conditions are joined by &&"},
                                         {"|", FOREIGN, .advice = "conditions are joined by ||"}};
    for (const Operator *it = operators; it < operators + COUNT_OF(operators); it++)
        if (parser->next[0] == it->symbol[0] && (!it->symbol[1] || parser->next[1] == it->symbol[1]))
            return it;
    return NULL;
}

/* Of operators whose precedence is above `floor`. */
static XStatus binary(Parser *parser, int floor) {
    TRY(unary(parser));
    for (const Operator *it; (it = next_operator(parser)) && it->precedence > floor;) {
        int at = column(parser);
        if (it->advice)
            return fail_at(XM_ERR_ARGUMENT, at, "%s is no operator: %s", it->symbol, it->advice);
        uint16_t left = latest(parser);
        advance(parser, strlen(it->symbol));
        TRY(binary(parser, it->precedence));
        TRY(add_term(parser, at, (Step){it->formula, .argument = {left, latest(parser)}}));
    }
    return XM_OK;
}

static XStatus conditional(Parser *parser) {
    TRY(binary(parser, 0));
    int at = column(parser);
    uint16_t condition = latest(parser);
    if (!take(parser, '?'))
        return XM_OK;
    TRY(nested(parser, at, conditional));
    uint16_t chosen = latest(parser);
    if (!take(parser, ':'))
        return fail_expecting(parser, "an operator or ':'");
    TRY(nested(parser, at, conditional));
    return add_term(parser, at, (Step){FORMULA_WHERE, .argument = {condition, chosen, latest(parser)}});
}

static XStatus parse(Parser parser) {
    if (strnlen(parser.text, XM_MAX_FORMULA_LENGTH + 1) > XM_MAX_FORMULA_LENGTH)
        return fail_at(XM_ERR_ARGUMENT, XM_MAX_FORMULA_LENGTH + 1, "the formula is longer than %d characters",
                       XM_MAX_FORMULA_LENGTH);
    parser.syntax->count = 0;
    parser.syntax->letters = 0;
    advance(&parser, 0);
    TRY(conditional(&parser));
    return *parser.next ? fail_expecting(&parser, "an operator") : XM_OK;
}

XStatus parse_formula(const char *text, size_t operand_count, Syntax *syntax) {
    return parse((Parser){text, text, operand_count, .syntax = syntax});
}

XStatus parse_rule(const char *text, Syntax *syntax) {
    return parse((Parser){text, text, LETTERS, .is_rule = true, .syntax = syntax});
}
