/* One token at a time: its tables, then each head's pairs, in arrays that stay in the L1 cache. */
#include "score.h"

#include "exact.h"

/* Pairs are scored in runs of this many, so that the scratch arrays have a fixed size. */
enum { RUN = 128 };
#define UNCHECKED (-1.0)

/* The two members of each pair of a run. */
typedef struct {
    double first[RUN], second[RUN];
} members;

typedef struct {
    double cos[RUN], sin[RUN]; /* times the magnitude */
    double angle[RUN];         /* the most that a correct one is off */
} table;

/* What the bound is made of, with the job's fields already combined. */
typedef struct {
    double of_length, of_value, floor, per_angle, headroom;
} terms;

BODY double larger(double a, double b) { return a > b ? a : b; }

BODY double length_of(double a, double b) { return sqrt(a * a + b * b); }

BODY terms terms_of(const oracle_job *job) {
    double sides = job->metric == ORACLE_SHARED ? 2 : 1;
    return (terms){.of_length = sides * job->of_length,
                   .of_value = sides * job->of_value,
                   .floor = sides * job->floor,
                   .per_angle = 1 + job->of_value,
                   .headroom = 1 + 2 * (job->of_length + job->of_value)};
}

/* Loading */

/* Ranks stand in for values where the distance is counted in ULP. */
BODY void read_run(const oracle_job *job, const void *data, int64_t from, int count,
                   double *restrict into) {
    int dtype = job->dtype;
    const uint32_t *wide = (const uint32_t *)data + (dtype == ROPECHECK_FLOAT32 ? from : 0);
    const uint16_t *narrow = (const uint16_t *)data + from;
    if (job->metric == ORACLE_ULP && dtype == ROPECHECK_FLOAT32) {
        for (int i = 0; i < count; i++) into[i] = rank_of(wide[i], 31, 0x7f800000);
    } else if (job->metric == ORACLE_ULP) {
        int32_t infinity = dtype == ROPECHECK_FLOAT16 ? 0x7c00 : 0x7f80;
        for (int i = 0; i < count; i++) into[i] = rank_of(narrow[i], 15, infinity);
    } else if (dtype == ROPECHECK_FLOAT32) {
        for (int i = 0; i < count; i++) into[i] = float_with_bits(wide[i]);
    } else if (dtype == ROPECHECK_BFLOAT16) {
        for (int i = 0; i < count; i++) into[i] = float_with_bits((uint32_t)narrow[i] << 16);
    } else {
        for (int i = 0; i < count; i++) into[i] = float16_value(narrow[i]);
    }
}

/* Pairs `start` to `start + count` of the head that begins at element `head`. */
BODY void load_pairs(const oracle_job *job, const void *data, int64_t head,
                     oracle_channels channels, int start, int count, members *into) {
    double neighbours[2 * RUN];
    int is_interleaved = channels.step == 2;
    for (int member = 0; member < 2; member++) {
        int64_t from = is_interleaved ? channels.first + 2 * start + member * count
                                      : (member ? channels.second : channels.first) + start;
        double *to = is_interleaved ? neighbours + member * count
                                    : (member ? into->second : into->first);
        read_run(job, data, head + from, count, to);
    }
    if (!is_interleaved) return;
    for (int i = 0; i < count; i++) {
        into->first[i] = neighbours[2 * i];
        into->second[i] = neighbours[2 * i + 1];
    }
}

BODY void fill_table(const oracle_job *job, int64_t token, int start, int count, table *into) {
    if (job->cos) {
        int64_t row = token * job->pairs + start;
        for (int i = 0; i < count; i++) {
            into->cos[i] = job->cos[row + i];
            into->sin[i] = job->sin[row + i];
            into->angle[i] = 0;
        }
        return;
    }
    double position[RUN];
    if (job->axes) {
        for (int i = 0; i < count; i++)
            position[i] = job->positions[job->axes[start + i] * job->tokens + token];
    } else {
        for (int i = 0; i < count; i++) position[i] = job->positions[token];
    }
    const double *drift = job->drift + start, *frequency = job->frequency + start;
    for (int i = 0; i < count; i++) {
        double rounded = (float)position[i];
        into->angle[i] = fabs(position[i]) * drift[i] + fabs(rounded - position[i]) * frequency[i];
    }
    if (job->metric == ORACLE_SHARED) return;
    const double *head = job->turns_head + start, *tail = job->turns_tail + start;
    double magnitude = job->magnitude, quarters[RUN], radians[RUN];
    /* Two short loops are faster than one long one, since the CPU overlaps more of their rounds. */
    for (int i = 0; i < count; i++)
        split_turns(position[i] * head[i], position[i] * tail[i], &quarters[i], &radians[i]);
    for (int i = 0; i < count; i++) {
        double cos, sin;
        exact_cos_sin(quarters[i], radians[i], &cos, &sin);
        into->cos[i] = cos * magnitude;
        into->sin[i] = sin * magnitude;
    }
}

/* 1 / the spacing of the type at this length. A length that is NaN counts as 0. */
BODY double per_spacing(format form, double length) {
    double clipped = larger(length, form.smallest_normal);
    clipped = clipped < form.largest ? clipped : form.largest;
    int64_t biased_exponent = (int64_t)((uint64_t)bits_of(clipped) >> 52);
    return double_with_bits((2045 + form.precision - biased_exponent) << 52);
}

/* Against the reference */

/* Equal values are 0 apart, and so are two NaNs. Else a NaN or an infinity has no bound. */
BODY double gap(double a, double b) {
    double apart = fabs(a - b);
    int64_t is_same = (a == b) | ((a != a) & (b != b));
    return is_same ? 0 : apart == apart ? apart : INFINITY;
}

BODY void score_in_ulp(const oracle_job *job, int count, const members *x, const members *y,
                       const members *due, double *restrict scores, oracle_counts *counts) {
    format form = format_of(job->dtype);
    double limit = job->limit, magnitude = job->magnitude, per_ulp[RUN];
    if (job->metric == ORACLE_ULP) {
        for (int i = 0; i < count; i++) per_ulp[i] = 1;
    } else {
        for (int i = 0; i < count; i++)
            per_ulp[i] = per_spacing(form, length_of(x->first[i], x->second[i]) * magnitude);
    }
    int64_t over = 0;
    for (int i = 0; i < count; i++) {
        double first = gap(y->first[i], due->first[i]) * per_ulp[i];
        double second = gap(y->second[i], due->second[i]) * per_ulp[i];
        over += (int64_t)(first > limit) + (int64_t)(second > limit);
        scores[i] = larger(first, second);
    }
    counts->over += over;
}

/* Against the budget */

BODY void turn_exactly(int count, const table *at, const members *x, members *restrict due) {
    for (int i = 0; i < count; i++) {
        due->first[i] = x->first[i] * at->cos[i] - x->second[i] * at->sin[i];
        due->second[i] = x->first[i] * at->sin[i] + x->second[i] * at->cos[i];
    }
}

typedef struct {
    double y0, y1, length, error0, error1, bound0, bound1;
    int64_t in_range, is_checked;
} weighed;

BODY weighed weigh(terms bound, double largest, double length, double angle, const members *y,
                   const members *due, int i) {
    weighed pair = {.y0 = y->first[i], .y1 = y->second[i], .length = length};
    pair.error0 = fabs(pair.y0 - due->first[i]);
    pair.error1 = fabs(pair.y1 - due->second[i]);
    double of_pair = length * (bound.of_length + angle * bound.per_angle) + bound.floor;
    pair.bound0 = of_pair + bound.of_value * fabs(due->first[i]);
    pair.bound1 = of_pair + bound.of_value * fabs(due->second[i]);
    pair.in_range = length * bound.headroom <= largest;
    /* A zero pair stays zero at any angle, so it shows nothing where others show nothing. */
    pair.is_checked = pair.in_range & (angle < 0.5) & ((of_pair <= length / 2) | (length == 0));
    return pair;
}

BODY double or_infinite(double score) { return score == score ? score : INFINITY; }

/* A pair that the budget cannot check, or whose error is not finite. */
static double score_unusual(const oracle_job *job, terms bound, weighed pair,
                            oracle_counts *counts) {
    if (pair.is_checked) {
        double first = or_infinite(pair.error0 / pair.bound0);
        double second = or_infinite(pair.error1 / pair.bound1);
        counts->over += (first > job->limit) + (second > job->limit);
        counts->checked++;
        counts->pair_ulp = INFINITY;
        return larger(first, second);
    }
    /* The angle is lost, but a rotation still keeps the length, and cannot mend a NaN. */
    double score = 0;
    if (pair.in_range) {
        double steady = pair.length * bound.of_length + bound.floor;
        double changed = fabs(length_of(pair.y0, pair.y1) - pair.length);
        double kept = or_infinite(changed / (sqrt(2) * steady + bound.of_value * pair.length));
        score = kept <= 1 ? 0 : kept;
    } else if (!isfinite(pair.length) && isfinite(pair.y0) && isfinite(pair.y1)) {
        score = INFINITY;
    }
    counts->over += score > job->limit ? 2 : 0;
    counts->unchecked += score == 0 ? 2 : 0;
    return score == 0 ? UNCHECKED : score;
}

BODY void score_in_budgets(const oracle_job *job, int count, const table *at, const members *x,
                           const members *y, const members *due, double *restrict scores,
                           double *restrict pair_ulps, oracle_counts *counts) {
    terms bound = terms_of(job);
    format form = format_of(job->dtype);
    double magnitude = job->magnitude, limit = job->limit, lengths[RUN];
    int64_t above = 0;
    for (int i = 0; i < count; i++) {
        lengths[i] = length_of(x->first[i], x->second[i]) * magnitude;
        weighed pair = weigh(bound, form.largest, lengths[i], at->angle[i], y, due, i);
        /* The larger of two quotients, with one division. */
        double cross0 = pair.error0 * pair.bound1, cross1 = pair.error1 * pair.bound0;
        double score = larger(cross0, cross1) / (pair.bound0 * pair.bound1);
        double apart = larger(pair.error0, pair.error1) * per_spacing(form, pair.length);
        int64_t is_usual = pair.is_checked & (cross0 + cross1 < INFINITY);
        scores[i] = is_usual ? score : INFINITY;
        pair_ulps[i] = larger(pair_ulps[i], is_usual ? apart : 0);
        above += scores[i] > limit;
    }
    counts->checked += count;
    if (!above) return; /* most heads end here, with every pair checked and within the limit */

    int64_t over = 0, unusual = 0;
    for (int i = 0; i < count; i++) {
        weighed pair = weigh(bound, form.largest, lengths[i], at->angle[i], y, due, i);
        int64_t is_above = (scores[i] > limit) & (scores[i] < INFINITY);
        int64_t both = (pair.error0 > limit * pair.bound0) & (pair.error1 > limit * pair.bound1);
        over += is_above + (is_above & both);
        unusual += scores[i] == INFINITY;
    }
    counts->over += over;
    counts->checked -= unusual;
    for (int i = 0; unusual; i++) {
        if (scores[i] != INFINITY) continue;
        weighed pair = weigh(bound, form.largest, lengths[i], at->angle[i], y, due, i);
        scores[i] = score_unusual(job, bound, pair, counts);
        unusual--;
    }
}

/* The loops */

/* Doubles from 0 up are in the order of their bits, and UNCHECKED's are below them all. Integers
 * have no NaN, so a compiler will vectorise their maximum. */
BODY double largest_of(const double *values, int count, double start) {
    int64_t most = bits_of(start);
    for (int i = 0; i < count; i++) most = bits_of(values[i]) > most ? bits_of(values[i]) : most;
    return double_with_bits(most);
}

BODY oracle_counts score_tensor(const oracle_job *job) {
    oracle_counts counts = {0};
    int is_budget = job->metric == ORACLE_BUDGET || job->metric == ORACLE_SHARED;
    double scores[RUN], of_token[RUN], pair_ulps[RUN] = {0};
    table at;
    /* The input, the values and the target: a metric needs some run of these. */
    members loaded[3], *x = &loaded[0], *y = &loaded[1], *due = &loaded[2];
    const void *data[3] = {job->x, job->values, job->target};
    int first_needed = job->metric == ORACLE_ULP ? 1 : 0;
    int last_needed = job->metric == ORACLE_BUDGET ? 1 : 2;

    for (int64_t token = 0; token < job->tokens; token++) {
        for (int start = 0; start < job->pairs; start += RUN) {
            int count = job->pairs - start < RUN ? job->pairs - start : RUN;
            if (is_budget) fill_table(job, token, start, count, &at);
            for (int i = 0; i < count; i++) of_token[i] = UNCHECKED;
            for (int64_t head = 0; head < job->heads; head++) {
                int64_t offset = (token * job->heads + head) * job->head_dim;
                for (int side = first_needed; side <= last_needed; side++)
                    load_pairs(job, data[side], offset, side ? job->to : job->from, start, count,
                               &loaded[side]);
                if (job->metric == ORACLE_BUDGET) turn_exactly(count, &at, x, due);
                if (is_budget)
                    score_in_budgets(job, count, &at, x, y, due, scores, pair_ulps, &counts);
                else
                    score_in_ulp(job, count, x, y, due, scores, &counts);
                for (int i = 0; i < count; i++) of_token[i] = larger(of_token[i], scores[i]);
            }
            double *cells = job->cells + (int64_t)job->rows[token] * job->pairs + start;
            for (int i = 0; i < count; i++) cells[i] = larger(cells[i], of_token[i]);
            job->by_token[token] = largest_of(of_token, count, job->by_token[token]);
        }
    }
    counts.pair_ulp = largest_of(pair_ulps, RUN, counts.pair_ulp);
    return counts;
}

static oracle_counts score_portable(const oracle_job *job) { return score_tensor(job); }
FOR_AVX2 static oracle_counts score_avx2(const oracle_job *job) { return score_tensor(job); }
FOR_AVX512 static oracle_counts score_avx512(const oracle_job *job) { return score_tensor(job); }

oracle_counts oracle_score(int isa, const oracle_job *job) {
    oracle_counts (*const by_isa[])(const oracle_job *) = {score_portable, score_avx2, score_avx512};
    return by_isa[isa](job);
}
