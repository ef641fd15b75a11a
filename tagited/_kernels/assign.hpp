// Splits one patient's cells among sparse phenotypes, by leave-one-out updates after CVB0
// (Asuncion et al. 2009): a cell's shares follow the patient's other cells, never itself.
#pragma once

#include <algorithm>
#include <bitset>
#include <cstdint>
#include <functional>
#include <vector>

#include "piece.hpp"
#include "row.hpp"

namespace {

struct Part {
    Entries cells;
    int64_t count_step;     // 0 if all the cells share one count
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
    struct Span {  // of a code's entries
        int32_t first, last;
        int32_t size() const { return last - first; }
    };
    struct Choice { int32_t phenotype, cell; double lift, events, odds; };
    struct Cell { Span span; double count, total, scale; };
    struct Credit { int32_t entry, choice; };
    struct Settled { int32_t entry; double events; };

    Table table;
    List<Settled> settled;  // the cells with one choice, by the entry of one of their codes
    List<Settled> settled_partners;  // and by those of the others
    List<Cell> cells;                // the cells with several
    List<Choice> choices;
    List<Credit> credits;
    // By phenotype:
    std::vector<double> loadings;  // all zero between patients
    std::vector<uint64_t> is_loaded;  // a bit each
    std::vector<int32_t> marks;       // its entry of the `marked` code, if it lies in that span
    Span marked = {0, 0};
    // Of a linked cell:
    List<Span> spans;
    List<int32_t> matches;

  public:
    void open(Table table_) {
        table = table_;
        loadings.resize(table.rank);
        is_loaded.resize(table.rank / 64 + 1);
        marks.resize(table.rank, -1);
        matches.make_room(table.rank);
    }

    void assign(const std::vector<Part>& parts, int64_t patient) {
        settled.clear(), settled_partners.clear(), cells.clear(), choices.clear(), credits.clear();
        for (const Part& part : parts) {
            const int64_t first = part.cells.indptr[patient], last = part.cells.indptr[patient + 1];
            settled.make_room(last - first);
            settled_partners.make_room((last - first) * part.cells.n_modes);
            cells.make_room(last - first);
            if (part.cells.n_modes == 1) add_cells<1>(part, first, last);
            else if (part.cells.n_modes == 2) add_cells<2>(part, first, last);
            else add_cells<0>(part, first, last);
        }
        if (!cells.size()) return;
        list_choices();
        for (const Settled& each : settled) loadings[phenotype_of(each.entry)] += each.events;
        for (int pass = 0; pass < table.n_passes; ++pass) update(pass ? table.step : 1);
        sharpen();
        for (const Settled& each : settled) loadings[phenotype_of(each.entry)] = 0;
        for (const Choice& choice : choices) loadings[choice.phenotype] = 0;
    }

    // Adds the patient's events to the sums by entry.
    void credit(double* sums) {
        for (const Settled& each : settled) sums[each.entry] += each.events;
        for (const Settled& each : settled_partners) sums[each.entry] += each.events;
        for (const Credit& each : credits) sums[each.entry] += choices.items[each.choice].events;
    }

    // Appends the patient's loadings on the first `n_shown` phenotypes, and returns their number.
    int64_t write(int n_shown, Piece& piece) {
        auto add = [&](int32_t r, double events) {
            const bool is_shown = r < n_shown;
            loadings[r] += is_shown * events;
            is_loaded[r / 64] |= uint64_t(is_shown & (events > 0)) << (r % 64);
        };
        for (const Settled& each : settled) add(phenotype_of(each.entry), each.events);
        for (const Choice& choice : choices) add(choice.phenotype, choice.events);
        const size_t before = piece.columns.size();
        for (int word = 0; word <= n_shown / 64; ++word) {
            for (uint64_t& bits = is_loaded[word]; bits; bits &= bits - 1) {
                const int32_t r = 64 * word + int32_t(std::bitset<64>(~bits & (bits - 1)).count());
                piece.append(r, loadings[r]);
                loadings[r] = 0;
            }
        }
        return int64_t(piece.columns.size() - before);
    }

  private:
    int32_t phenotype_of(int32_t entry) const { return table.lifts.codes[entry]; }

    // The number of modes is fixed when compiling, or else 0.
    template <int fixed_modes> void add_cells(const Part part, int64_t first, int64_t last) {
        const int n_modes = fixed_modes ? fixed_modes : part.cells.n_modes;
        const int64_t* indptr = table.lifts.indptr;
        spans.clear();
        spans.make_room(n_modes);
        Span few[2];
        Span* listed = fixed_modes ? few : spans.begin();
        for (int64_t j = first; j < last; ++j) {
            int n_listed = 0;
            for (int mode = n_modes - 1; mode >= 0; --mode) {
                const int32_t code = part.cells.codes[j * n_modes + mode];
                const int32_t row = part.places[part.cells.offsets[mode] + code];
                const int32_t known = std::max(row, 0);
                listed[n_listed] = {int32_t(indptr[known]), int32_t(indptr[known + (row >= 0)])};
                n_listed += listed[n_listed].size() > 0;
            }
            const double count = part.cells.counts[j * part.count_step];
            if (fixed_modes == 1 || n_listed < 2) add_cell(listed[0], count);
            else add_linked_cell(listed, fixed_modes ? fixed_modes : n_listed, count);
        }
    }

    void add_cell(Span span, double count) {
        settled.append({span.first, count}, span.size() == 1);
        cells.append({span, count, 0, 0}, span.size() > 1);
    }

    // A linked cell chooses among the phenotypes that list all its codes. Unlisted ones pass.
    void add_linked_cell(const Span* listed, int n_listed, double count) {
        // Cells are in order, so the first mode's code is often marked already.
        mark(listed[1]);
        int32_t* found = matches.begin();
        int n_found = 0;
        for (int32_t entry = listed[0].first; entry < listed[0].last; ++entry) {
            found[n_found] = entry;
            n_found += is_marked(entry);
        }
        for (int n = 2; n < n_listed; ++n) {
            mark(listed[n]);
            auto is_unmarked = [&](int32_t entry) { return !is_marked(entry); };
            n_found = int(std::remove_if(found, found + n_found, is_unmarked) - found);
        }
        if (n_found > 1) return offer_linked(listed, n_listed, n_found, count);
        settled.append({found[0], count}, n_found);
        for (int n = 1; n < n_listed; ++n) {
            mark(listed[n]);
            settled_partners.append({marks[phenotype_of(found[0])], count}, n_found);
        }
    }

    void offer_linked(const Span* listed, int n_listed, int n_found, double count) {
        const size_t first = choices.size();
        choices.make_room(n_found);
        credits.make_room(n_found * n_listed);
        for (int i = 0; i < n_found; ++i) offer(matches.items[i], int32_t(cells.size()));
        cells.append({{0, 0}, count, 0, 0});
        for (int n = 1; n < n_listed; ++n) {
            mark(listed[n]);
            for (size_t i = first; i < choices.size(); ++i) {
                const int32_t entry = marks[choices.items[i].phenotype];
                choices.items[i].lift *= table.lifts.counts[entry];
                credits.append({entry, int32_t(i)});
            }
        }
    }

    // A linked cell has listed its choices already, and has an empty span.
    void list_choices() {
        for (size_t cell = 0; cell < cells.size(); ++cell) {
            const Span span = cells.items[cell].span;
            choices.make_room(span.size());
            credits.make_room(span.size());
            for (int32_t entry = span.first; entry < span.last; ++entry) offer(entry, int32_t(cell));
        }
    }

    void offer(int32_t entry, int32_t cell) {
        credits.append({entry, int32_t(choices.size())});
        choices.append({phenotype_of(entry), cell, table.lifts.counts[entry], 0, 0});
    }

    void mark(Span span) {
        if (span.first == marked.first && span.last == marked.last) return;
        marked = span;
        for (int32_t entry = span.first; entry < span.last; ++entry)
            marks[phenotype_of(entry)] = entry;
    }

    // Whether an entry's phenotype also lists the marked code.
    bool is_marked(int32_t entry) const {
        return uint32_t(marks[phenotype_of(entry)] - marked.first) < uint32_t(marked.size());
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
        for (Choice& choice : choices) {
            const double before = choice.events;
            choice.events = (1 - step) * before + cells.items[choice.cell].scale * choice.odds;
            loadings[choice.phenotype] += choice.events - before;
        }
    }

    static double larger(double a, double b) { return a > b ? a : b; }

    // odds = lift × (the other cells' events on the phenotype + its prior)
    void update(double step) {
        auto odds = [&](const Choice& choice) {
            const double others = larger(loadings[choice.phenotype] - choice.events, 0);
            return choice.lift * (others + table.priors[choice.phenotype]);
        };
        move_towards(odds, step);
    }

    // Slight shares go to the cell's other choices, which keeps the loadings sparse.
    void sharpen() {
        auto events = [](const Choice& choice) { return choice.events; };
        fold_by_cell(events, [](double a, double b) { return larger(a, b); });
        for (Cell& cell : cells) cell.scale = table.least_share * cell.total;
        auto excess = [&](const Choice& choice) {
            return larger(choice.events - cells.items[choice.cell].scale, 0);
        };
        move_towards(excess, 1);
    }
};

}  // namespace
