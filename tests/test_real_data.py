import numpy as np
import pytest
from click.testing import CliRunner
from sklearn.datasets import dump_svmlight_file, load_breast_cancer

from experiments import real_data


@pytest.mark.slow
def test_q_resists_outliers_and_costs_little_on_clean_rows():
    table = real_data.compare(*load_breast_cancer(return_X_y=True))
    assert table.loc["clean"].min() > 0.99
    assert table.loc["outlier", "SGD-Q"] > table.loc["outlier", "uniform SGD"] + 0.03


@pytest.mark.parametrize(
    ("labels", "message"), [(np.ones(20), "two labels"), (np.arange(20) < 2, "5 rows or more")]
)
def test_an_unusable_file_is_refused(tmp_path, labels, message):
    dump_svmlight_file(np.eye(20), labels, file := str(tmp_path / "rows"))
    result = CliRunner().invoke(real_data.main, [file])
    assert result.exit_code == 2
    assert message in result.stderr
