"""Programs that read no proxy variable still reach an allowed host, from a command and from a job alike."""

import pytest
from support import rules, run, write

FETCH = """
const own = require("http").createServer((_, response) => response.end("its own")).listen(0, async () => {
  for (const url of [`http://localhost:${own.address().port}`, ...process.argv.slice(2)]) {
    console.log(await fetch(url).then((response) => response.text(), (error) => error.cause.message));
  }
  process.exit();
});
"""
JAVA = """
import java.net.*;
import java.net.http.*;
public class Get {
    public static void main(String[] urls) throws Exception {
        System.out.println(new String(URI.create(urls[0]).toURL().openStream().readAllBytes()));
        var request = HttpRequest.newBuilder(URI.create(urls[0])).build();
        System.out.println(HttpClient.newHttpClient().send(request, HttpResponse.BodyHandlers.ofString()).body());
    }
}
"""


def test_the_fetch_of_node(workspace, open_gate, rig, serve, authority):
    plain, secure, other = serve("site.test"), serve("index.test", authority), serve("other.test")
    write(workspace, {"get.cjs": FETCH, "ca.crt": (authority.parent / "cert").read_text()})
    rig("allow", "host", plain.host)
    rig("allow", "host", secure.host)
    gate, command = open_gate(), f"NODE_EXTRA_CA_CERTS=ca.crt node get.cjs {plain.url}/page {secure.url}/page"
    assert run(gate, command).output == "its own\nthe page\nthe page\n"
    assert "self-signed" in run(gate, f"node get.cjs {secure.url}/page").output
    run(gate, "sleep 600 &")  # The job keeps the usual port of the proxy, so the next command has another.
    assert rules(run(gate, f"{command} {other.url}/page")) == {"host.unknown"}
    assert (len(plain.seen), other.seen) == (2, [])


@pytest.mark.more
def test_java_and_maven(workspace, open_gate, rig, serve):
    site = serve("site.test")
    project = "<project><modelVersion>4.0.0</modelVersion>{}<packaging>pom</packaging></project>"
    parent = "<groupId>g</groupId><artifactId>p</artifactId><version>1</version>"
    settings = f"<mirrors><mirror><id>m</id><mirrorOf>*</mirrorOf><url>{site.url}</url></mirror></mirrors>"
    write(site.folder, {"g/p/1/p-1.pom": project.format(parent)})
    pom = project.format(f"<parent>{parent}</parent><artifactId>a</artifactId>")
    write(workspace, {"Get.java": JAVA, "pom.xml": pom, "mirror.xml": f"<settings>{settings}</settings>"})
    gate = open_gate()
    assert rules(run(gate, f"java Get.java {site.url}/page")) == {"host.unknown"}
    rig("allow", "host", site.host)
    run(gate, "sleep 600 &")
    assert run(gate, f"java Get.java {site.url}/page").output == "the page\nthe page\n"
    result = run(gate, "mvn -q -s mirror.xml -gs mirror.xml -Dmaven.repo.local=/tmp/m2 validate")
    assert result.exit_code == 0, result.output
    assert "GET /g/p/1/p-1.pom" in str(site.seen)
