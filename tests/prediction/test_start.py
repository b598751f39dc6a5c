import numpy as np
import pandas as pd

import hdsr_core


def test_a_context_is_continued_in_each_of_its_forms(model, x):
    context = x[:, :120]
    cohort = hdsr_core.Cohort.from_arrays(context)
    expected = model.forecast(context, 3)
    for start in (context, list(context), cohort, cohort.to_frame()):
        generated = model.generate(3, start=start, noise=False)
        np.testing.assert_allclose(generated.values, expected.values, atol=0.1)
        np.testing.assert_array_equal(generated.times, expected.times)
    assert model.generate(3, start={"4": context[4]}).subjects == ("4",)


def test_scores_of_a_trend_start_at_the_baseline_of_the_first_sample(autoregressive):
    x = autoregressive(6, 400, 1) + 0.05 * np.arange(400)[:, None]
    scores = hdsr_core.build(model="var").fit(x, check=False, progress=False).evaluate(x)
    assert (scores["d_stsp"] < 1).all()


def test_a_table_of_one_sample_per_subject_is_the_first_row(model, x):
    start = pd.DataFrame(x[:, 7], model.subjects, model.channels).assign(time=7)
    np.testing.assert_array_equal(np.asarray(model.generate(2, start=start))[:, 0], x[:, 7])
