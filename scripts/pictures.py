"""Picture the examples' results in docs/figures: `python scripts/pictures.py`. Needs Chromium."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

from PIL import Image

from pacpair import workflows
from pacpair._core.style import BLUE, GREY, RED, figure

ROOT = Path(__file__).resolve().parent.parent
EXAMPLES, FIGURES = ROOT / "examples", ROOT / "docs" / "figures"
SCALE = 1.5
UNDRAWN = 200  # CSS pixels; Chromium may leave the bottom of its window blank

# The report of `fit` is long, so its picture lays the first sections side by side.
TWO_COLUMNS = """<style>
  body { max-width: none; height: 46rem; columns: 2; column-fill: auto; column-gap: 3rem; }
  section:nth-of-type(2) { break-before: column; }
  section:nth-of-type(2) h2 { margin: 0; padding: 0; border: 0; }
  section:nth-of-type(n + 3), article:nth-of-type(n + 4), footer { display: none; }
</style>"""
NO_PLOTS = "<style>figure { display: none; }</style>"  # so that a suspect fits into the picture


def picture(browser: str, page: str, name: str, *, width: int, height: int) -> None:
    """Save the top of an HTML page, of this size in CSS pixels."""
    with tempfile.TemporaryDirectory() as folder:
        (file := Path(folder, "page.html")).write_text(page, encoding="utf-8")
        flags = [
            "--headless",
            "--disable-background-networking",
            "--disable-component-update",
            "--hide-scrollbars",
            f"--force-device-scale-factor={SCALE}",
            f"--window-size={width},{height + UNDRAWN}",
            f"--user-data-dir={folder}",
            f"--screenshot={FIGURES / name}",
        ]
        if os.geteuid() == 0:  # Chromium does not start as root without it
            flags.append("--no-sandbox")
        subprocess.run([browser, *flags, file.as_uri()], check=True, capture_output=True)
    with Image.open(FIGURES / name) as whole:
        top = whole.crop((0, 0, whole.width, round(SCALE * height)))
    top.save(FIGURES / name, optimize=True)


def draw_certificates(file: Path) -> None:
    """`certify` writes no report, so its three answers on the example are drawn here."""
    old, new = (
        workflows.certify(file, label="repaid", score=name, two_sided=True).certificate
        for name in ("old", "new")
    )
    gain = workflows.certify(file, label="repaid", score=["old", "new"]).difference
    intervals = {
        "error of 'old'": (old.lower, old.estimate, old.bound, BLUE),
        "error of 'new'": (new.lower, new.estimate, new.bound, BLUE),
        "'old' less 'new'": (gain.lower, gain.estimate, gain.upper, RED),
    }
    with figure(FIGURES / "certify", size=(6, 1.9)) as canvas:
        axes = canvas.subplots()
        axes.axvline(0, color=GREY, linewidth=0.8)
        for name, (lower, estimate, upper, colour) in intervals.items():
            axes.plot([100 * lower, 100 * upper], [name, name], color=colour, alpha=0.45, lw=4)
            axes.plot(100 * estimate, name, "o", color=colour)
        axes.set(
            title="Measured on held-out rows, each with its 95% certificate",
            xlabel="Pairs in the wrong order, %",
            ylim=(2.5, -0.5),
        )


def main() -> None:
    browser = shutil.which("chromium") or shutil.which("google-chrome")
    if browser is None:
        raise SystemExit("there is no chromium or google-chrome on the PATH")
    fit = workflows.fit(EXAMPLES / "loans.csv").report
    picture(browser, fit + TWO_COLUMNS + NO_PLOTS, "report.png", width=1400, height=500)
    rate = workflows.rate(EXAMPLES / "votes.csv", repair=True).report
    picture(browser, rate, "rate_report.png", width=900, height=680)
    audit = workflows.audit(EXAMPLES / "replies.jsonl").report
    picture(browser, audit + NO_PLOTS, "audit_report.png", width=900, height=705)
    draw_certificates(EXAMPLES / "scores.csv")


if __name__ == "__main__":
    main()
