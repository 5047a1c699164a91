"""Ctrl-C at a chosen moment."""

import sys


def run_until(moment, call, *arguments):
    """Python answers a signal as a function is entered or left. Returns how many such moments passed."""
    passed = 0

    def press(frame, event, argument):
        nonlocal passed
        is_ours = frame.f_globals.get("__name__", "fastens.").startswith("fastens.")  # compiled code has no name
        starts_block = event == "return" and frame.f_code.co_qualname == "_CarefulLock.__enter__"  # never answered
        if is_ours and event != "c_call" and not starts_block:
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
