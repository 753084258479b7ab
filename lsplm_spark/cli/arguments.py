"""The command line's grammar and exit codes."""

import argparse
from datetime import date

from lsplm_spark import __version__

DONE, FAILED, BAD_INPUT, NOT_PROMOTED = range(4)

_SOURCE = "a path, or table:db.name"
_MODEL = "a model store, meaning its live version, or one version's folder"


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="lsplm",
        description="Train and score LS-PLM click-through models on Spark.",
        epilog="Exit codes: 0 done, 1 failed, 2 bad configuration or input, 3 trained but not promoted.",
    )
    parser.add_argument("--version", action="version", version=f"lsplm-spark {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, purpose: str) -> argparse.ArgumentParser:
        return commands.add_parser(name, help=purpose, description=purpose, allow_abbrev=False)

    demo = command("demo", "compare LS-PLM with logistic regression on a synthetic click log")
    demo.add_argument("--out", default="lsplm-demo", metavar="DIR", help="where to write (default: %(default)s)")

    init = command("init", "print a first configuration for a source")
    init.add_argument("source", metavar="SOURCE", help=_SOURCE)
    init.add_argument("--label", required=True, metavar="COLUMN", help="the column that says whether a row was clicked")
    init.add_argument("--session", metavar="COLUMN", help="the page view's id")
    _add_set(init, "data.options.sep=';'")

    for name, purpose in (("train", "train a model and publish it"), ("tune", "search settings and publish the best")):
        training = command(name, purpose)
        training.add_argument("conf", metavar="CONF", help="a TOML configuration")
        _add_date(training, "the last day of the training window (default: the latest in the data)")
        _add_set(training, "model.regions=6")
        _add_json(training)

    score = command("score", "write a source's rows with their click probabilities")
    _add_model_and_input(score)
    score.add_argument(
        "--output", required=True, metavar="TARGET", help=f"{_SOURCE}; Parquet, unless its name says otherwise"
    )
    score.add_argument("--keep", type=_names, metavar="a,b", help="the input's columns to write (default: all)")
    score.add_argument("--region", action="store_true", help="add each row's region as a column")
    _add_json(score)

    evaluate = command("evaluate", "print log loss, AUC, GAUC and calibration on a labelled source")
    _add_model_and_input(evaluate)
    _add_json(evaluate)

    command("inspect", "print a model's essentials").add_argument("model", metavar="MODEL", help=_MODEL)

    models = command("models", "list a store's versions, or change the live one")
    models.add_argument("action", choices=["list", "promote", "rollback"])
    models.add_argument("store", metavar="STORE")
    models.add_argument("version", nargs="?", metavar="VERSION", help="for rollback, the one live before by default")

    bundle = command("bundle", "build the files that spark-submit ships to a cluster")
    bundle.add_argument("--conf", metavar="CONF", help="a configuration to ship, for a driver that runs on the cluster")
    bundle.add_argument("--out", default="dist", metavar="DIR", help="where to write (default: %(default)s)")
    return parser


def _add_model_and_input(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--model", required=True, metavar="MODEL", help=_MODEL)
    parser.add_argument("--input", required=True, metavar="SOURCE", help=_SOURCE)
    _add_date(parser, "this day alone")
    parser.add_argument("--conf", metavar="CONF", help="a file whose [data] overrides how the model reads its input")
    parser.add_argument("--without-position", action="store_true", help="leave the position's factor out")


def _add_date(parser: argparse.ArgumentParser, purpose: str) -> None:
    parser.add_argument("--date", type=_day, metavar="YYYY-MM-DD", help=purpose)


def _add_set(parser: argparse.ArgumentParser, example: str) -> None:
    parser.add_argument("--set", action="append", default=[], metavar="section.key=value", help=f"such as {example}")


def _add_json(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print the result as one JSON object")


def _names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",") if name.strip()]


def _day(text: str) -> date:
    try:
        return date.fromisoformat(text)
    except ValueError:
        raise argparse.ArgumentTypeError(f'"{text}" is no day. Write it as 2026-12-01.') from None
