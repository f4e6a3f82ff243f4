#include "core/path/population.h"

#include <math.h>

#include "base/workers.h"

static const double WORTH_A_THREAD = 2e5;

bool population_begin(Population *population, Terms terms, const Order *greedy, uint64_t seed,
                      Arrays *arrays) {
    *population = (Population){terms, {seed}, .elite_count = 1, .best_greedy = greedy->figures.multiply_adds};
    for (int i = 0; i < POPULATION_ELITE; i++)
        ADD_ARRAY(arrays, population->elite[i].steps, terms.graph->operand_count - 1);
    for (int i = 0; i < POPULATION_MOST_TRIALS; i++)
        ADD_ARRAY(arrays, population->trials[i].best.steps, terms.graph->operand_count - 1);
    if (arrays->has_failed)
        return false;
    order_copy(&population->elite[0], greedy, terms.graph);
    return true;
}

/* Swaps the two if the challenger is better. */
static bool challenge(const Population *population, Order *holder, Order *challenger) {
    if (!is_better(&challenger->figures, &holder->figures, population->terms.traffic_weight))
        return false;
    const Order beaten = *holder;
    *holder = *challenger;
    *challenger = beaten;
    return true;
}

void population_sort(Population *population) {
    for (int32_t i = 1; i < population->elite_count; i++)
        for (Order *at = &population->elite[i]; at > population->elite && challenge(population, at - 1, at);)
            at--;
}

/* An outcome competes for its own parent's place, which keeps the elite varied, or else for the last place.
 */
static void select_elite(Population *population, int32_t heirs, int32_t trial_count) {
    Order *elite = population->elite;
    Trial *trial = population->trials;
    for (; trial < population->trials + heirs; trial++)
        challenge(population, &elite[trial->parent - elite], &trial->best);
    population_sort(population);
    for (; trial < population->trials + trial_count; trial++) {
        if (population->elite_count < POPULATION_ELITE && trial->best.figures.crowding < INFINITY)
            elite[population->elite_count++].figures.crowding = INFINITY;
        challenge(population, &elite[population->elite_count - 1], &trial->best);
        population_sort(population);
    }
}

static void run_trials(void *context, size_t begin, size_t end) {
    for (Trial *trial = (Trial *)context + begin; trial < (Trial *)context + end; trial++)
        trial_carry_out(trial);
}

bool population_breed(Population *population, int32_t trial_count) {
    const int32_t heirs = population->fresh_starts == 0 ? 0 : trial_count * 5 / 8;
    for (int32_t i = 0; i < trial_count; i++) {
        Trial *trial = &population->trials[i];
        trial->terms = &population->terms;
        trial->seed = draw_bits(&population->random);
        const double rank = draw_between(&population->random, 0, 1); /* squared, to favour the best */
        trial->parent =
            i < heirs ? &population->elite[(int32_t)(rank * rank * population->elite_count)] : NULL;
        trial->number = trial->parent ? 0 : population->fresh_starts++;
    }
    const size_t threads = population->terms.work > WORTH_A_THREAD ? POPULATION_MOST_TRIALS : 1;
    workers_for_some(threads, (size_t)trial_count, 1, run_trials, population->trials);
    for (const Trial *trial = population->trials; trial < population->trials + trial_count; trial++) {
        if (trial->lacks_memory)
            return false;
        population->work += trial->work;
        population->best_greedy = lesser(population->best_greedy, trial->greedy_start);
    }
    select_elite(population, heirs, trial_count);
    return true;
}
