"""Ctrl-C at a chosen moment."""

import sys


def run_until(moment, call, *arguments):
    """Python answers a signal as a function is entered or left. Returns how many such moments passed."""
    passed = 0

    def press(frame, event, argument):
        nonlocal passed
        if event != "c_call" and frame.f_globals.get("__name__", "fastens.").startswith(
            "fastens."
        ):  # compiled code has none
            passed += 1
            if passed == moment:
                raise KeyboardInterrupt

    try:
        sys.setprofile(press)
        call(*arguments)
    except KeyboardInterrupt:
        pass
    finally:
        sys.setprofile(None)
    return passed
