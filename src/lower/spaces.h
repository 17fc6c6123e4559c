/* The spaces of schedules of each kind of device. */
#ifndef TW_LOWER_SPACES_H
#define TW_LOWER_SPACES_H

#include "lower/nest/strategy.h"
#include "schedule/space.h"

tw_schedule_space tw_cpu_space(const tw_nest *nest, const int64_t *symbols, tw_strategy strategy);
tw_schedule_space tw_gpu_space(const tw_nest *nest, const int64_t *symbols, const tw_schedule *usual);

#endif
