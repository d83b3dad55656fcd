"""Journals and rules the tool calls that a wrapped agent's own pre-tool hook reports.

    the agent -> inside/hook.sh or hook.js -> a port in the sandbox -> channel -> reports -> ruling

It is a record and an early question, and no promise rests on it. Any command in the sandbox can send a report, and
what a command starts is in none. So a report is only ever text, and the one thing that it can get is an answer.
"""
