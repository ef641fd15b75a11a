// Splits one patient's cells among sparse phenotypes, by leave-one-out updates after CVB0
// (Asuncion et al. 2009): a cell's shares follow the patient's other cells, never itself.
#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <vector>

#include "piece.hpp"
#include "row.hpp"

namespace {

struct Part {
    Entries cells;
    const int32_t* places;  // each code's row in the table, or -1
};

// An entry is one code on one phenotype.
struct Table {
    Entries lifts;         // a row for each code, with its phenotypes in order
    const double* priors;  // by phenotype
    int rank;
    int n_passes;
    double step;         // how far a pass moves the shares
    double least_share;  // times a cell's largest share, which is taken off them all in the end
};

// A list whose room is made beforehand, so that appending needs no branch.
template <typename T> struct List {
    std::vector<T> items;
    T* last = nullptr;

    void clear() { last = items.data(); }
    void make_room(size_t more) {
        const size_t used = size();
        if (used + more < items.size()) return;
        items.resize(2 * (used + more) + 1);
        last = items.data() + used;
    }
    void append(T item, bool is_wanted = true) {
        *last = item;
        last += is_wanted;
    }
    size_t size() const { return last - items.data(); }
    T* begin() { return items.data(); }
    T* end() { return last; }
};

// A pass runs over all of a patient's choices at once: a cell has too few for a loop of its own.
class Assigner {
    struct Span { int32_t first, last; };  // of a code's entries
    struct Choice { int32_t phenotype, cell; double lift, events, odds; };
    struct Cell { double count, total, scale; };
    struct Credit { int32_t entry, choice; };
    struct SettledCredit { int32_t entry; double events; };

    Table table;
    List<Cell> cells;  // those with several choices
    List<Choice> choices;
    List<Credit> credits;
    List<SettledCredit> settled_credits;  // of the cells with one
    List<int32_t> present;                // the phenotypes that the patient's cells can choose
    int64_t patient = -1;
    // By phenotype:
    std::vector<double> settled, loadings;
    std::vector<int64_t> last_patient;
    std::vector<int32_t> marks;  // its entry of the `marked` code, if it lies in that span
    Span marked = {0, 0};
    // Of a linked cell:
    List<Span> spans;
    List<int32_t> matches;

  public:
    void open(Table table_) {
        table = table_;
        settled.resize(table.rank);
        loadings.resize(table.rank);
        last_patient.resize(table.rank, -1);
        marks.resize(table.rank, -1);
        present.make_room(table.rank);
        matches.make_room(table.rank);
    }

    void assign(const std::vector<Part>& parts, int64_t patient_) {
        patient = patient_;
        for (int32_t r : present) settled[r] = 0;
        cells.clear(), choices.clear(), credits.clear(), settled_credits.clear(), present.clear();
        for (const Part& part : parts) {
            const int64_t first = part.cells.indptr[patient], last = part.cells.indptr[patient + 1];
            cells.make_room(last - first);
            settled_credits.make_room((last - first) * part.cells.n_modes);
            for (int64_t j = first; j < last; ++j) {
                if (part.cells.n_modes == 1) add_cell(span_of(part, j, 0), part.cells.counts[j]);
                else add_linked_cell(part, j);
            }
        }
        for (int32_t r : present) loadings[r] = settled[r];
        if (!cells.size()) return;
        for (int pass = 0; pass < table.n_passes; ++pass) update(pass ? table.step : 1);
        sharpen();
    }

    // Adds the patient's events to the sums by entry.
    void credit(double* sums) {
        for (const SettledCredit& each : settled_credits) sums[each.entry] += each.events;
        for (const Credit& each : credits) sums[each.entry] += choices.items[each.choice].events;
    }

    // Appends the patient's loadings on the first `n_shown` phenotypes, and returns their number.
    int64_t write(int n_shown, Piece& piece) {
        matches.clear();
        for (int32_t r : present) matches.append(r, (r < n_shown) & (loadings[r] > 0));
        std::sort(matches.begin(), matches.end());
        for (int32_t r : matches) piece.append(r, loadings[r]);
        return int64_t(matches.size());
    }

  private:
    Span span_of(const Part& part, int64_t j, int mode) const {
        const Entries& given = part.cells;
        const int32_t code = given.codes[j * given.n_modes + mode];
        const int32_t row = part.places[given.offsets[mode] + code];
        if (row < 0) return {0, 0};
        return {int32_t(table.lifts.indptr[row]), int32_t(table.lifts.indptr[row + 1])};
    }

    int32_t visit(int32_t entry) {
        const int32_t r = table.lifts.codes[entry];
        present.append(r, last_patient[r] != patient);
        last_patient[r] = patient;
        return r;
    }

    void settle(int32_t entry, double count) {
        settled[visit(entry)] += count;
        settled_credits.append({entry, count});
    }

    void offer(int32_t entry) {
        credits.append({entry, int32_t(choices.size())});
        choices.append({visit(entry), int32_t(cells.size()), table.lifts.counts[entry], 0, 0});
    }

    void add_cell(Span span, double count) {
        const int n_choices = span.last - span.first;
        if (n_choices == 1) settle(span.first, count);
        if (n_choices < 2) return;
        choices.make_room(n_choices);
        credits.make_room(n_choices);
        for (int32_t entry = span.first; entry < span.last; ++entry) offer(entry);
        cells.append({count, 0, 0});
    }

    // A linked cell chooses among the phenotypes that list all its codes. Unlisted ones pass.
    void add_linked_cell(const Part& part, int64_t j) {
        const double count = part.cells.counts[j];
        spans.clear();
        spans.make_room(part.cells.n_modes);
        for (int mode = part.cells.n_modes - 1; mode >= 0; --mode) {
            const Span span = span_of(part, j, mode);
            spans.append(span, span.first < span.last);
        }
        if (spans.size() == 1) add_cell(spans.items[0], count);
        if (spans.size() < 2) return;

        // Cells are in order, so the first mode's code is often marked already.
        mark(spans.items[1]);
        matches.clear();
        for (int32_t entry = spans.items[0].first; entry < spans.items[0].last; ++entry)
            matches.append(entry, is_marked(entry));
        for (size_t n = 2; n < spans.size(); ++n) {
            mark(spans.items[n]);
            matches.last = std::remove_if(matches.begin(), matches.end(), [&](int32_t entry) {
                return !is_marked(entry);
            });
        }
        if (matches.size() == 1) settle_linked(matches.items[0], count);
        if (matches.size() > 1) offer_linked(count);
    }

    void settle_linked(int32_t entry, double count) {
        settle(entry, count);
        for (size_t n = 1; n < spans.size(); ++n) {
            mark(spans.items[n]);
            settled_credits.append({marks[table.lifts.codes[entry]], count});
        }
    }

    void offer_linked(double count) {
        const size_t first = choices.size();
        choices.make_room(matches.size());
        credits.make_room(matches.size() * spans.size());
        for (int32_t entry : matches) offer(entry);
        cells.append({count, 0, 0});
        for (size_t n = 1; n < spans.size(); ++n) {
            mark(spans.items[n]);
            for (size_t i = first; i < choices.size(); ++i) {
                const int32_t entry = marks[choices.items[i].phenotype];
                choices.items[i].lift *= table.lifts.counts[entry];
                credits.append({entry, int32_t(i)});
            }
        }
    }

    void mark(Span span) {
        if (span.first == marked.first && span.last == marked.last) return;
        marked = span;
        for (int32_t entry = span.first; entry < span.last; ++entry)
            marks[table.lifts.codes[entry]] = entry;
    }

    // Whether an entry's phenotype also lists the marked code.
    bool is_marked(int32_t entry) const {
        const int32_t mark = marks[table.lifts.codes[entry]];
        return (marked.first <= mark) & (mark < marked.last);
    }

    // Stores each cell's fold of its choices' values, without a branch or a wait on memory.
    template <typename Value, typename Fold> void fold_by_cell(Value value, Fold fold) {
        Cell* all = cells.begin();
        double total = 0;
        int32_t cell = -1;
        for (Choice& choice : choices) {
            total = fold(total * (choice.cell == cell), value(choice));
            cell = choice.cell;
            all[cell].total = total;
        }
    }

    template <typename Odds> void move_towards(Odds odds, double step) {
        fold_by_cell([&](Choice& choice) { return choice.odds = odds(choice); }, std::plus<>());
        for (Cell& cell : cells) cell.scale = step * cell.count / cell.total;
        for (int32_t r : present) loadings[r] = settled[r];
        for (Choice& choice : choices) {
            choice.events *= 1 - step;
            choice.events += cells.items[choice.cell].scale * choice.odds;
            loadings[choice.phenotype] += choice.events;
        }
    }

    // odds = lift × (the other cells' events on the phenotype + its prior)
    void update(double step) {
        auto odds = [&](const Choice& choice) {
            const double others = loadings[choice.phenotype] - choice.events;
            return choice.lift * (others + table.priors[choice.phenotype]);
        };
        move_towards(odds, step);
    }

    // Slight shares go to the cell's other choices, which keeps the loadings sparse.
    void sharpen() {
        auto larger = [](double a, double b) { return a > b ? a : b; };
        fold_by_cell([](const Choice& choice) { return choice.events; }, larger);
        for (Cell& cell : cells) cell.scale = table.least_share * cell.total;
        auto excess = [&](const Choice& choice) {
            return larger(choice.events - cells.items[choice.cell].scale, 0);
        };
        move_towards(excess, 1);
    }
};

}  // namespace
