"""The program of the ranks that mpigc starts: `python -m mpigc.launched REQUEST ERROR`.

An error goes to a file, from which the launching process raises it.
"""

import sys
from pathlib import Path

from mpigc.cluster.rank import as_rank, launched_rank
from mpigc.cluster.signals import INTERRUPTED
from mpigc.errors import InputError, TrainingError


def main(request_path: Path, error_path: Path) -> int:
    from mpigc.runner import load_libraries, print_error, train_here
    from mpigc.training.request import Request

    def report(text: str) -> None:
        try:
            error_path.write_text(text, "utf-8")
        except OSError:  # the error may well be a full disk
            print_error(text)

    try:
        request = Request.from_json(request_path.read_text("utf-8"))
    except FileNotFoundError:  # whoever claims an output clears away the temporary files
        report(f"Another job is writing this output in {request_path.parent}. Choose another.")
        return InputError.exit_status
    sys.path += [entry for entry in request.import_paths if entry not in sys.path]
    load_libraries(request.job)
    try:
        return 0 if train_here(request, None, report) else INTERRUPTED
    except (InputError, TrainingError) as error:
        if launched_rank() == 0:
            report(str(error))
        return error.exit_status


if __name__ == "__main__":
    with as_rank():
        sys.exit(main(*map(Path, sys.argv[1:])))
