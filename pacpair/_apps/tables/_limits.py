"""How large a file may be. docs/files.md states these limits."""

LARGEST_FILE = 2 * 10**9  # bytes, once unpacked
MOST_COLUMNS = 10_000
MOST_CELLS = 200_000_000
MOST_FEATURES = 500_000  # of svmlight rows
LARGEST_INDEX = 2**24


def require_bytes(file: object, size: int) -> None:
    if size > LARGEST_FILE:
        raise ValueError(f"{file}: {size:,} bytes are past the limit of {LARGEST_FILE:,}")


def is_too_large(rows: int, columns: int) -> bool:
    return columns > MOST_COLUMNS or rows * columns > MOST_CELLS


def require_size(file: object, rows: int, columns: int) -> None:
    if columns > MOST_COLUMNS:
        raise ValueError(
            f"{file}: {columns:,} columns are past the limit of {MOST_COLUMNS:,}; "
            "svmlight files may be wider"
        )
    if rows * columns > MOST_CELLS:
        raise ValueError(
            f"{file}: {rows:,} rows of {columns:,} values are past the limit of "
            f"{MOST_CELLS:,} values"
        )
