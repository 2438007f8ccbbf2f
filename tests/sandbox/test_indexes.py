import tomllib

import pytest

from reprieve_workers.executors.sandbox.indexes import Indexes
from reprieve_workers.executors.sandbox.variables import for_run, passed_on

MAVEN = """
<settings xmlns="http://maven.test/SETTINGS/1.0.0">
  <!-- SECRET -->
  <servers><server><id>ours</id><password>SECRET</password></server></servers>
  <mirrors><mirror><id>ours</id><url>${env.MIRROR}</url><mirrorOf>*</mirrorOf></mirror></mirrors>
  <proxies><proxy><host>proxy.test</host><port>81</port><password>SECRET</password></proxy></proxies>
  <profiles><profile><id>p</id><properties><gpg.passphrase>SECRET</gpg.passphrase></properties></profile></profiles>
</settings>
"""
CARGO = """
[source.crates-io]
replace-with = "ours"
[source.ours]
registry = "sparse+https://index.test:82/"
[registry]
token = "SECRET"
"""
PIP = "\ufeff[global]\r\nindex_url = https://me:SECRET@index.test/a%20b\r\nclient-cert = /SECRET\r\n"
NPM = '@us:registry = "${MIRROR}"\n//index.test/:_authToken=SECRET\n; proxy=http://old.test\n'
UV = '[[index]]\nurl = "http://SECRET@index.test"\ndefault = true\n'
GRADLE = "systemProp.https.proxyHost=proxy.test\nsystemProp.https.proxyPassword=SECRET\nkey=SECRET\n"
SCRIPT = "allprojects { repositories { maven { url 'http://index.test:83/m' } } }"


def indexes(home, files, **variables):
    for name, text in files.items():
        (home / name).parent.mkdir(parents=True, exist_ok=True)
        (home / name).write_text(text)
    return Indexes({"HOME": str(home), "MIRROR": "https://index.test:8443/", **variables})


@pytest.mark.parametrize(
    ("name", "text", "kept", "hosts"),
    [
        (".config/pip/pip.conf", PIP, "index-url = https://index.test/a%20b\n", {"index.test": 443}),
        (".npmrc", NPM, "@us:registry=https://index.test:8443/\n", {"index.test": 8443}),
        (".config/uv/uv.toml", UV, '"url" = "http://index.test", "default" = true', {"index.test": 80}),
        (".cargo/config.toml", CARGO, '"replace-with" = "ours"', {"index.test": 82}),
        (
            ".m2/settings.xml",
            MAVEN,
            "<url>https://index.test:8443/</url>",
            {"index.test": 8443, "proxy.test": 81},
        ),
        (".gradle/gradle.properties", GRADLE, "systemProp.https.proxyHost=proxy.test", {"proxy.test": 443}),
        (".gradle/init.d/mirror.gradle", SCRIPT, SCRIPT, {"index.test": 83}),
    ],
    ids=["pip", "npm", "uv", "cargo", "maven", "gradle", "gradle-script"],
)
def test_a_run_gets_each_package_managers_settings_without_logins(tmp_path, name, text, kept, hosts):
    found = indexes(tmp_path, {name: text})
    assert kept in found.home_files[name] and "SECRET" not in found.home_files[name]
    assert {each for each in found.hosts if each[0].endswith(".test")} == set(hosts.items())
    if name.endswith(".toml"):
        assert tomllib.loads(found.home_files[name])


def test_what_cannot_be_cleaned_is_left_out_and_named(tmp_path, caplog):
    files = {".cargo/config.toml": "token = SECRET", ".gradle/init.gradle": f"{SCRIPT}; password 'SECRET'"}
    assert not indexes(tmp_path, files).home_files.keys() & files.keys()
    assert all(name in caplog.text for name in files) and "SECRET" not in caplog.text


def test_certificates_and_folders_of_packages_are_readable(tmp_path):
    text = "[global]\ncert = /certs/ca.pem\nfind-links =\n  /wheels\n  file:///more%20wheels\n"
    assert {"/certs/ca.pem", "/wheels", "/more wheels"} <= set(
        indexes(tmp_path, {".pip/pip.conf": text}).readable
    )


def test_an_index_on_disk_comes_with_its_files_and_no_more(tmp_path):
    page = '<a href="../../files/a/a.whl#sha256=0">a</a><a href="../../../other/b.whl">b</a>'
    url = (tmp_path / "mirror/simple").as_uri()
    found = indexes(tmp_path, {"mirror/simple/a/index.html": page}, PIP_INDEX_URL=url).readable
    assert [each for each in found if str(tmp_path) in each] == [
        f"{tmp_path}/mirror/{n}" for n in ("simple", "files")
    ]


def test_variables(tmp_path):
    variables = {
        "https_proxy": "me:SECRET@proxy.test:1",
        "no_proxy": "not.test",
        "GOPROXY": "https://SECRET@go.test:2|direct",
        "MAVEN_OPTS": "-Xmx1g -Dhttp.proxyHost=jvm.test -Dhttp.proxyPort=3 -Dhttp.proxyPassword=SECRET",
    }
    hosts = {each for each in indexes(tmp_path, {}, **variables).hosts if each[0].endswith(".test")}
    assert hosts == {("proxy.test", 1), ("go.test", 2), ("jvm.test", 3)}
    passed = passed_on(variables, ())
    assert variables.keys() <= passed.keys() and "SECRET" not in str(passed)


def test_the_jvm_is_told_of_the_runs_folders_only_under_landlock():
    assert "JAVA_TOOL_OPTIONS" not in for_run({}, "/h", "/t", in_namespaces=True)
    told = for_run({"JAVA_TOOL_OPTIONS": "-Xss1m"}, "/h", "/t", in_namespaces=False)["JAVA_TOOL_OPTIONS"]
    assert told == '-Xss1m -Duser.home="/h" -Djava.io.tmpdir="/t"'
