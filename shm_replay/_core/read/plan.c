#include "read/plan.h"

#include "read/sums.h"
#include "ring/chunks.h"
#include "ring/edits.h"

static bool is_sum(const Output *output) { return output->what == REWARD_SUM || output->what == TO_GO; }

static void take_in(Plan *plan, Output *output) {
    const Column *column = output->column;
    bool is_packed = output->what == FIELD && column->packed, is_mutable = output->what == FIELD && column->annotation;
    if (is_packed) plan->largest_packed = MAX(plan->largest_packed, packed_room(output->size));
    plan->has_varying |= varies(output);
    plan->reads_values_file |= is_in_values_file(plan, output);
    if (is_packed || is_mutable || varies(output) || plan->reads_values_file || output->what > HEADER ||
        output->where != AT_ANCHOR || output->frames > 1)
        plan->is_plain = false;
    output->pads_with_zeros = !memcmp(output->pad, (char[16]){0}, output->pad_size);
    bool is_copied = output->what == FIELD &&
                     (output->where >= AT_EACH || (output->where == AT_LAST && !output->next && !output->following));
    if ((is_copied || is_sum(output)) && column->annotation != column && !column->apart)
        plan->window.bytes_in_passing = MAX(plan->window.bytes_in_passing, column->offset + column->size);
    if (is_sum(output) && column->annotation)
        plan->scratch_size = MAX(plan->scratch_size, elements_of(output) * sizeof(double) + column->size + 1);
    plan->is_ragged |= output->where == AT_REST;
    output->first_return = plan->return_count;
    if (output->what == TO_GO) {
        plan->return_count += elements_of(output);
        plan->return_kinds |= kind_of(plan->ring, column->annotation);
    }
    plan->has_annotations |= output->what == ANNOTATION || output->what == HAS_ANNOTATION;
    *(output->where == AT_REST ? &plan->step_bytes : &plan->row_bytes) +=
        output->size * output->frames * positions_of(plan, output);
}

void plan_finish(Plan *plan) {
    Window *window = &plan->window;
    plan->is_plain = !plan->ring->episodic;
    for (Output *output = plan->outputs; output < plan->outputs + plan->output_count; output++) take_in(plan, output);
    plan->scratch_size = (MAX(plan->scratch_size, plan->largest_packed) + 63) / 64 * 64;
    window->is_outlined = window->to_end && !plan->is_ragged && !window->skips_cut && window->stride != FIRST_STEP_ONLY;
    plan->whole_episode = (Window){.after = 1,
                                   .frames = 1,
                                   .stride = FIRST_STEP_ONLY,
                                   .to_end = true,
                                   .is_outlined = true,
                                   .needed_count = window->needed_count,
                                   .needed = window->needed};
}
