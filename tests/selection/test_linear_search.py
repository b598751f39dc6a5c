"""The reuse of linear candidate fits between searches."""

import attrs

import hdsr_core
from hdsr_core.runtime.parallel import configure_execution
from hdsr_core.selection.linear_search import LinearSearch


def test_derived_search_reuses_only_a_fit_of_the_same_plan_and_cohort(autoregressive):
    cohort = hdsr_core.Cohort.from_arrays(autoregressive(3, 60))
    search = LinearSearch(cohort, hdsr_core.build(model="var", trainer={"updates": 2}).config, 0, lambda: None)
    with configure_execution():
        candidate = search.fit_candidate(1)
        derived = search.with_preprocessing(candidate.plan.config.preprocess)
        assert derived.fit_candidate(1) is candidate
        assert derived.fit_candidate(2).delays == 2
        assert len(attrs.evolve(derived, cohort=cohort.select(["0", "1"])).fit_candidate(1).split.test) == 2
