/* What a search has learnt: a Gaussian process that corrects the cost model by the times that were measured. */
#ifndef TW_TUNE_MODEL_H
#define TW_TUNE_MODEL_H

#include "schedule/schedule.h"

enum { TW_MODEL_POINTS = 160 };

/* A schedule as the model sees it. All of these are logarithms. */
typedef struct {
    double knobs[TW_KNOB_COUNT];
    double cost; /* relative to some fixed schedule's */
} tw_features;

/* A zeroed one knows nothing. */
typedef struct {
    int count;
    tw_features points[TW_MODEL_POINTS];
    double factor[TW_MODEL_POINTS][TW_MODEL_POINTS]; /* the Cholesky factor of their covariance */
    double whitened[TW_MODEL_POINTS];                /* their surprises, divided by that */
} tw_model;

typedef struct {
    double mean, deviation;
} tw_prediction;

tw_features tw_features_of(const tw_schedule *schedule, double relative_cost);
double tw_features_apart(const tw_features *a, const tw_features *b); /* in doublings of a knob */
/* Times are logarithms too, relative to one of the faster. The model must have room. */
void tw_model_add(tw_model *model, const tw_features *point, double time);
tw_prediction tw_model_predict(const tw_model *model, const tw_features *point);

#endif
