"""The algorithms. They see a cohort only as blocks of patients that return small sums."""
