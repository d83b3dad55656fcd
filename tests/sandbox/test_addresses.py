import pytest

from rig.core.door.addresses import host_header, is_public, normal_host, split_authority, split_url


@pytest.mark.parametrize(
    ("url", "parts"),
    [
        ("HTTP://Example.ORG.", ("example.org", 80, "/")),
        ("http://example.org:81?a=@b/c", ("example.org", 81, "/?a=@b/c")),
        ("http://1a.xn--p1ai//@x%2f", ("1a.xn--p1ai", 80, "//@x%2f")),
        ("http://127.0.0.1:65535/", ("127.0.0.1", 65535, "/")),
        ("http://[2001:DB8:0::01]/", ("2001:db8::1", 80, "/")),
        ("http://[::ffff:7f00:1]/", ("127.0.0.1", 80, "/")),
    ],
)
def test_a_host_has_one_spelling(url, parts):
    assert split_url(url) == parts
    assert split_authority(host_header(*parts[:2]), 80) == parts[:2]


ODD = r"""a@b a:1@b a\@b a#@b a%2eb *.a -a a- a..b .a a.. . a_b 2130706433 0x7f000001 0X7F.1 0177.0.0.1 127.1
    127.0.0.01 1.2.3.4.5 256.0.0.1 a.1 0x [fe80::1%eth0] [fe80::1%251] [a] [127.0.0.1] [::1 ::1 [::1]a
    a: a:0 a:65536 a:+1 a:1_0 a:1:1""".split()  # noqa: SIM905


@pytest.mark.parametrize(
    "authority", [*ODD, "", "a\n", "a\0", "a b", "\u212a.org", "a:\u0661", "a" * 64, "a." * 127 + "a"]
)
def test_odd_hosts_are_refused(authority):
    with pytest.raises(ValueError):
        split_url(f"http://{authority}/")


@pytest.mark.parametrize("url", ["/", "*", "example.org:80", "https://example.org/", "http:/example.org"])
def test_only_absolute_http_urls_pass(url):
    with pytest.raises(ValueError):
        split_url(url)


def test_a_port_is_required_without_a_default():
    with pytest.raises(ValueError):
        split_authority("example.org")


def test_a_bare_ipv6_literal_is_a_host():
    assert normal_host("0:0::1") == "::1"


NOT_PUBLIC = """0.0.0.0 0.1.2.3 127.0.0.2 10.0.0.1 172.31.0.1 192.168.0.1 169.254.0.1 100.64.0.1 192.0.0.100
    198.18.0.1 192.0.2.1 224.0.0.1 239.1.1.1 240.0.0.1 255.255.255.255 :: ::1 fe80::1 fe80::1%lo fec0::1
    fd00::1 ff0e::1 ::ffff:10.0.0.1 ::ffff:8.8.8.8 ::10.0.0.1 64:ff9b::a00:1 64:ff9b:1::1 2002:a00:1::
    2001::1 2001:db8::1 3fff::1""".split()  # noqa: SIM905


@pytest.mark.parametrize("address", NOT_PUBLIC)
def test_special_addresses_are_not_public(address):
    assert not is_public(address)


@pytest.mark.parametrize("address", ["8.8.8.8", "100.128.0.1", "172.32.0.1", "2001:4860::1", "2606:4700::1"])
def test_global_unicast_is_public(address):
    assert is_public(address)
