// Node's fetch reads no proxy variable before version 22.21, and warns about it for a while after.
// Every Node in the sandbox loads this first. It does nothing until a program calls fetch.
"use strict";

const proxy = process.env.https_proxy;
const plainFetch = globalThis.fetch;
let isPrepared = false;

function connect({ hostname, protocol, port, servername }, done) {
  const host = hostname.replace(/^\[|\]$/g, "");
  const net = require("net");
  port = Number(port) || (protocol === "https:" ? 443 : 80);

  function whenReady(socket, event, next) {
    socket.once("error", done).once(event, () => next(socket.off("error", done)));
  }

  function secure(socket) {
    if (protocol !== "https:") return done(null, socket);
    servername = servername || (net.isIP(host) ? undefined : host);
    const options = { socket, host, servername, ALPNProtocols: ["http/1.1"] };
    whenReady(require("tls").connect(options), "secureConnect", (secured) => done(null, secured));
  }

  // The sandbox has a loopback of its own, where the program's own servers are.
  if (/^(localhost|127\.[\d.]+|::1|0\.0\.0\.0)$/.test(host)) {
    return whenReady(net.connect({ host, port, noDelay: true, autoSelectFamily: true }), "connect", secure);
  }
  const path = `${net.isIPv6(host) ? `[${host}]` : host}:${port}`;
  const request = require("http").request(proxy, { method: "CONNECT", path, agent: false });
  request.once("error", done).once("connect", (response, socket) => {
    if (response.statusCode === 200) return secure(socket);
    socket.destroy();
    done(new Error(response.statusMessage));
  });
  request.end();
}

function prepare() {
  new Headers(); // This loads Node's own HTTP client, which then stores its agent under one of these names.
  for (const key of ["undici.globalDispatcher.1", "undici.globalDispatcher.2"].map(Symbol.for)) {
    const agent = globalThis[key];
    if (agent?.constructor.name !== "Agent") continue;
    const options = agent[Object.getOwnPropertySymbols(agent).find((each) => each.description === "options")];
    // A program that has set up its own connections keeps them.
    if (!options?.connect) globalThis[key] = new agent.constructor({ ...options, connect });
  }
}

if (proxy && plainFetch) {
  globalThis.fetch = function fetch(resource, options = undefined) {
    if (!isPrepared) {
      isPrepared = true;
      try {
        prepare();
      } catch {
        // On a Node that is built differently, fetch stays as it was.
      }
    }
    return plainFetch(resource, options);
  };
}
