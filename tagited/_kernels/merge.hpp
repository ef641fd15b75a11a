// Agglomerative clustering of codes, the best pair of groups first.
//
// Two groups co-occur profile·profile times by chance, and in fact that often plus their excess.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <numeric>
#include <queue>
#include <tuple>
#include <vector>

#include "row.hpp"

namespace {

struct MergeRule {
    double least_gain;  // in nats
    double least_lift;
    double misfit_weight;  // how many times it counts that one lift fits worse than several did
    double most_risk_gap;      // the largest standardised χ² between the groups' risks
};

// Merging adds up the rows of these arrays in place.
struct Sums {
    double* profiles;        // (codes, n_strata)
    double* weighted_risks;  // (codes, n_outputs): risk × precision
    double* precisions;      // (codes, n_outputs)
    double* sizes;           // (codes,)
    int n_strata;
    int n_outputs;
};

class Merger {
    struct Cooccurrences {
        double observed = 0, expected = 0;

        Cooccurrences operator+(Cooccurrences other) const {
            return {observed + other.observed, expected + other.expected};
        }

        // The Poisson log-likelihood ratio for co-occurring more often than expected.
        double evidence() const {
            if (observed <= expected) return 0;
            return observed * std::log(observed / expected) - observed + expected;
        }
    };
    struct Neighbour { int32_t code; double excess; };
    struct Group {
        std::vector<Neighbour> neighbours;
        Cooccurrences within;
        double evidence = 0;  // of `within`
        int merged_at = 0;
    };
    struct Candidate {
        double priority;
        int32_t a, b;
        int made_at;
        Cooccurrences between;

        bool operator<(const Candidate& other) const {
            return std::tie(priority, a, b) < std::tie(other.priority, other.a, other.b);
        }
    };

    Sums sums;
    MergeRule rule;
    int32_t* parents;
    int n_merges = 0;
    std::vector<Group> groups;
    std::vector<double> excesses;  // scratch, by code
    std::priority_queue<Candidate> candidates;

  public:
    // `excess` is symmetric. Stores for each code the first code of its group.
    void run(Entries excess, int32_t n_codes, Sums sums_, MergeRule rule_, int32_t* clusters) {
        sums = sums_;
        rule = rule_;
        parents = clusters;
        std::iota(parents, parents + n_codes, 0);
        groups.resize(n_codes);
        excesses.resize(n_codes);
        for (int32_t a = 0; a < n_codes; ++a) {
            for (int64_t j = excess.indptr[a]; j < excess.indptr[a + 1]; ++j) {
                groups[a].neighbours.push_back({excess.codes[j], excess.counts[j]});
                if (excess.codes[j] > a) propose(a, groups[a].neighbours.back());
            }
        }
        while (!candidates.empty()) {
            Candidate best = candidates.top();
            candidates.pop();
            if (std::max(groups[best.a].merged_at, groups[best.b].merged_at) <= best.made_at)
                merge(std::min(best.a, best.b), std::max(best.a, best.b), best.between);
        }
        for (int32_t code = 0; code < n_codes; ++code) clusters[code] = find(code);
    }

  private:
    int32_t find(int32_t code) {
        while (parents[code] != code) code = parents[code] = parents[parents[code]];
        return code;
    }

    void propose(int32_t a, Neighbour neighbour) {
        const int32_t b = neighbour.code;
        const double* profile = sums.profiles + int64_t(a) * sums.n_strata;
        const double* other = sums.profiles + int64_t(b) * sums.n_strata;
        double expected = std::inner_product(profile, profile + sums.n_strata, other, 0.0);
        Cooccurrences between = {expected + neighbour.excess, expected};
        if (between.observed < rule.least_lift * expected) return;
        double evidence = between.evidence();
        if (evidence <= rule.least_gain || differ_in_risk(a, b)) return;
        double apart = evidence + groups[a].evidence + groups[b].evidence;
        double together = (between + groups[a].within + groups[b].within).evidence();
        double gain = evidence - rule.misfit_weight * (apart - together);
        if (gain > rule.least_gain)
            candidates.push({gain / (sums.sizes[a] + sums.sizes[b]), a, b, n_merges, between});
    }

    bool differ_in_risk(int32_t a, int32_t b) const {
        const int n = sums.n_outputs;
        double chi2 = 0;
        for (int64_t k = 0, i = int64_t(a) * n, j = int64_t(b) * n; k < n; ++k, ++i, ++j) {
            double gap = sums.weighted_risks[i] / sums.precisions[i]
                - sums.weighted_risks[j] / sums.precisions[j];
            chi2 += gap * gap / (1 / sums.precisions[i] + 1 / sums.precisions[j]);
        }
        return chi2 - n > rule.most_risk_gap * std::sqrt(2.0 * n);
    }

    static void add_row(double* matrix, int width, int64_t to, int64_t from) {
        for (int k = 0; k < width; ++k) matrix[to * width + k] += matrix[from * width + k];
    }

    void merge(int32_t a, int32_t b, Cooccurrences between) {
        parents[b] = a;
        groups[a].merged_at = groups[b].merged_at = ++n_merges;
        groups[a].within = groups[a].within + groups[b].within + between;
        groups[a].evidence = groups[a].within.evidence();
        add_row(sums.profiles, sums.n_strata, a, b);
        add_row(sums.weighted_risks, sums.n_outputs, a, b);
        add_row(sums.precisions, sums.n_outputs, a, b);
        add_row(sums.sizes, 1, a, b);

        // Other groups' lists go on naming codes that have merged, until their own turn comes.
        std::vector<Neighbour> neighbours;
        for (int32_t half : {a, b}) {
            for (Neighbour each : groups[half].neighbours) {
                int32_t other = find(each.code);
                if (other == a) continue;
                if (excesses[other] == 0) neighbours.push_back({other, 0});
                excesses[other] += each.excess;
            }
        }
        for (Neighbour& each : neighbours) {
            std::swap(each.excess, excesses[each.code]);
            propose(a, each);
        }
        groups[a].neighbours = std::move(neighbours);
        groups[b].neighbours = std::vector<Neighbour>();
    }
};

}  // namespace
