#include "tune/model.h"

#include <math.h>

/* Before any measurement, time is expected to follow cost. These are the variances of what may explain the rest: an
 * offset, a power of the cost, each knob by itself, the knobs together, and the noise of timing. */
static const double of_offset = 0.25, of_power = 0.1, of_one_knob = 0.02, of_all_knobs = 0.03, of_noise = 0.001;

tw_features tw_features_of(const tw_schedule *schedule, double relative_cost) {
    tw_features features = {.cost = log(relative_cost)};
    for (int k = 0; k < TW_KNOB_COUNT; k++) features.knobs[k] = log2(1.0 + schedule->knobs[k]);
    return features;
}

double tw_features_apart(const tw_features *a, const tw_features *b) {
    double distance = 0;
    for (int k = 0; k < TW_KNOB_COUNT; k++) distance += fabs(a->knobs[k] - b->knobs[k]);
    return distance;
}

static double covariance(const tw_features *a, const tw_features *b) {
    double alike = 0;
    for (int k = 0; k < TW_KNOB_COUNT; k++) alike += 1 / (1 + fabs(a->knobs[k] - b->knobs[k]));
    return of_offset + of_power * a->cost * b->cost + of_one_knob * alike +
           of_all_knobs * exp(-tw_features_apart(a, b) / 3);
}

/* `row` receives the point's covariances with the known ones, divided by the factor. */
static tw_prediction predict(const tw_model *model, const tw_features *point, double *row) {
    double mean = point->cost, variance = covariance(point, point);
    for (int i = 0; i < model->count; i++) {
        double rest = covariance(point, &model->points[i]);
        for (int j = 0; j < i; j++) rest -= model->factor[i][j] * row[j];
        row[i] = rest / model->factor[i][i];
        mean += row[i] * model->whitened[i];
        variance -= row[i] * row[i];
    }
    return (tw_prediction){mean, sqrt(fmax(variance, 0))};
}

tw_prediction tw_model_predict(const tw_model *model, const tw_features *point) {
    double row[TW_MODEL_POINTS];
    return predict(model, point, row);
}

void tw_model_add(tw_model *model, const tw_features *point, double time) {
    const int n = model->count;
    const tw_prediction expected = predict(model, point, model->factor[n]);
    model->factor[n][n] = sqrt(expected.deviation * expected.deviation + of_noise);
    model->whitened[n] = (time - expected.mean) / model->factor[n][n];
    model->points[model->count++] = *point;
}
