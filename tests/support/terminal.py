"""Runs Python with a terminal of its own, or with none."""

import os
import subprocess
import sys

_TAKE_TERMINAL = """
import fcntl, os, sys, termios
fcntl.ioctl(0, termios.TIOCSCTTY, 0)
os.execv(sys.executable, [sys.executable, *sys.argv[1:]])
"""


def without_terminal(*arguments, typed=""):
    return subprocess.run(
        [sys.executable, *arguments], input=typed, capture_output=True, text=True, start_new_session=True
    )


def on_terminal(*arguments, answers):
    """Types each answer of the (prompt, answer) pairs at its prompt. Returns the exit code and the screen."""
    ours, theirs = os.openpty()
    command = [sys.executable, "-c", _TAKE_TERMINAL, *arguments]
    screen, answered, answers = "", 0, list(answers)
    with subprocess.Popen(
        command, stdin=theirs, stdout=theirs, stderr=theirs, start_new_session=True
    ) as child:
        os.close(theirs)
        try:
            while shown := os.read(ours, 4096):
                screen += shown.decode(errors="replace")
                if answers and answers[0][0] in screen[answered:]:
                    os.write(ours, answers.pop(0)[1].encode() + b"\n")
                    answered = len(screen)
        except OSError:  # How Linux reports that the other side has closed.
            child.wait()
        finally:
            os.close(ours)
    assert not answers, screen
    return child.returncode, screen
