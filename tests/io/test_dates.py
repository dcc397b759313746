"""Dates as people write them."""

import pandas as pd
import pytest

from pacpair._apps.tables import read_frame
from pacpair._apps.tables._dates import read_times


def read(cells, dates=None):
    return read_times(read_frame(pd.DataFrame({"when": cells})), "when", dates)


@pytest.mark.parametrize(
    ("cells", "dates"),
    [
        (["2024-02-01", "2024-08-31"], None),
        (["2024/02/01", "2024-08-31T10:00:00+02:00"], None),
        (["01/02/2024", "31/08/24"], None),
        (["1.2.2024 15:00", "31.8.2024"], None),
        (["2/1/2024", "8/31/2024"], None),
        (["2024-02-01", "31/08/2024"], None),
        (["01/02/2024", "31/08/2024"], "day-first"),
        (["1 Feb 2024", "August 31, 2024"], None),
        (["01-Feb-24", "31-Aug-24"], None),
        (["20240201", "20240831"], None),
        (["1706745600", "1725062400.5"], None),
    ],
)
def test_dates_read_alike(cells, dates):
    assert read(cells, dates).dt.strftime("%F").tolist() == ["2024-02-01", "2024-08-31"]


def test_numbers_stay_numbers_and_short_years_are_past():
    assert read(["2019", "3.5"]).tolist() == [2019, 3.5]
    assert read(["21/06/70"]).dt.year.tolist() == [1970]
    seasons = ["19/08/01", "17/08/02", "16/08/03"]
    assert read(seasons).dt.year.tolist() == [2001, 2002, 2003]
    assert read(["15/08/01", "15/08/02", "15/08/03"], "day-first").dt.day.tolist() == [15] * 3
    assert read(["01/02/2024"], "month-first").dt.month.tolist() == [1]


@pytest.mark.parametrize(
    ("cells", "dates", "message"),
    [
        (["01/01/2024", "01/02/2024"], None, "line 2.*may start with the day or the month"),
        (["13/01/2024", "01/13/2024"], None, "line 2.*starts with the day"),
        (["13/01/2024"], "month-first", "starts with the month"),
        (["24-08-29", "24-08-30", "24-08-31"], None, "line 1.*may start with the year"),
        (["2024-02-30"], None, "is not a date"),
        (["15:00"], None, "is not a date"),
        (["March"], None, "is not a date"),
        (["2024-01-01", ""], None, "the cell is empty"),
    ],
)
def test_doubtful_dates_are_refused(cells, dates, message):
    with pytest.raises(ValueError, match=message):
        read(cells, dates)
