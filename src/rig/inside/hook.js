// rig's pre-tool hook, as a plugin of OpenCode's. It speaks as hook.sh does. An error refuses the call.
import { connect } from "node:net";

const UNREACHABLE = "[rig] Refused: rig could not be reached to record this call (gate.error). Nothing ran.";

function ask(report) {
  return new Promise((resolve) => {
    const socket = connect({{port}}, "127.0.0.1");
    let answer = "";
    socket.setEncoding("utf8");
    socket.setTimeout(630 * 1000, () => socket.destroy());
    socket.on("data", (text) => (answer += text));
    socket.on("error", () => {});
    socket.on("close", () => resolve(answer.endsWith("\0") ? answer.slice(0, -1) : UNREACHABLE));
    socket.write(JSON.stringify(report) + "\0");
  });
}

export const RigHook = async () => ({
  "tool.execute.before": async (input, output) => {
    const answer = await ask({ tool_name: input.tool, tool_input: output.args });
    if (answer !== "allow") throw new Error(answer);
  },
});
