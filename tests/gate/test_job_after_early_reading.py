"""Git may be asked something before the commands' sandbox has started. What comes later must still use that one."""

from support import repository, run, wait_for, write

from rig import Gate


def test_a_job_sees_later_edits_in_a_project_with_a_secret_setting(workspace):
    repository(workspace, {"page": "old\n", ".gitignore": "secrets.json\n"})
    write(workspace, {"secrets.json": '{"api_key": "Zq81xkPw04mm77Kd0Qx1b2"}'})
    with Gate(workspace) as gate:
        run(gate, "(until grep -q new page; do sleep 0.05; done; touch /tmp/seen) > /dev/null 2>&1 &")
        run(gate, "echo new > page")
        wait_for(lambda: run(gate, "test -e /tmp/seen").exit_code == 0)
