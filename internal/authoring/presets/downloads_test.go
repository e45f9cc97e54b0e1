package presets

import (
	"encoding/json"
	"strings"
	"testing"
)

func TestMaven(t *testing.T) {
	scene{keys: "use: maven"}.check(t, "+GET https://repo.maven.apache.org/maven2/a.pom", "-PUT https://repo.maven.apache.org/maven2/a.pom",
		"+GET https://plugins.gradle.org/m2/a.pom", "-POST https://plugins.gradle.org/api/v1/publish/versions/new",
		"+GET https://services.gradle.org/distributions/gradle-9.0-bin.zip", "-GET https://github.com/other/repo/releases/download/v1/a.zip",
		"+GET https://github.com/gradle/gradle-distributions/releases/download/v9/a.zip",
		"-GET https://release-assets.githubusercontent.com/a")
	scene{keys: "use: maven\nnetwork: {allow: '*'}"}.check(t, "+GET https://github.com/other/repo")

	// Maven 3.8.7 encrypted these.
	files := map[string]string{
		"home/.m2/settings-security.xml": "<settingsSecurity><master>{BCvvpnv52xYHrh8pr18ydG2fC0X+t8Yx/Fdzm2Ee/YY=}</master></settingsSecurity>",
		"home/.m2/settings.xml": `<settings><servers>
			<server><id>corp</id><username>me</username><password>{CVnP9SoMJWEHyqa3kHlDnYb7SMGPMZ07DLIfnUI5yy6wOlVCzDr1rB7CK+JAJfA/}</password></server>
			<server><id>deploy</id><username>me</username><password>hunter2-deploy</password></server></servers>
			<profiles><profile><id>p</id><properties><gpg.passphrase>hunter2</gpg.passphrase></properties>
			<repositories><repository><id>corp</id><url>https://corp.test/m</url></repository></repositories></profile></profiles></settings>`,
	}
	s := scene{keys: "use: maven", files: files}
	p := s.check(t, "+GET https://corp.test/m/a", "-PUT https://corp.test/m/a", `"hosts":["corp.test:443"]`)
	if len(p.Secrets) != 1 || p.Secrets["GLASSROOM_MAVEN_TOKEN_1"].Value != "hunter2-from-maven" {
		t.Errorf("secrets: %+v", p.Secrets)
	}
	delete(files, "home/.m2/settings-security.xml")
	if _, err := s.applyAs(t, s.caller(t)); err == nil || !strings.Contains(err.Error(), "cannot be decrypted") {
		t.Errorf("without the master password: %v", err)
	}
}

func TestHuggingFace(t *testing.T) {
	const hub = " https://huggingface.co"
	scene{keys: "use: huggingface", env: []string{"HF_TOKEN=hunter2"}}.check(t,
		"+HEAD"+hub+"/gpt2/resolve/main/a", "+GET"+hub+"/datasets/a/b/resolve/refs%2Fpr%2F1/c/d",
		"+GET"+hub+"/api/models/a/b/xet-read-token/main",
		"+GET"+hub+"/api/resolve-cache/models/a/b/c/d%2Fe", "+POST"+hub+"/api/models/a/b/paths-info/main",
		"-GET"+hub+"/api/models/a/b/xet-write-token/main", "-POST"+hub+"/api/models/a/b/commit/main", "-GET"+hub+"/api/spaces/a/b/jwt",
		"+GET https://cas-server.xethub.hf.co/v2/reconstructions/a", "-POST https://cas-server.xethub.hf.co/v1/xorbs/default/a",
		`"from":"env:HF_TOKEN","hosts":["huggingface.co:443"]`)
}

func TestUvDoesNotGetPipsMirror(t *testing.T) {
	files := map[string]string{
		"usr/bin/python3": "#!/bin/sh\necho https://index.test/simple files.test", "project/uv.lock": "",
		"etc/pip.conf": "[global]\nindex-url = https://corp.test/simple",
	}
	p := scene{keys: "use: pip", files: files}.check(t, "+GET https://corp.test/simple/a/",
		"+GET https://index.test/simple/a/", "+GET https://files.test/a")
	if env, _ := json.Marshal(p.Env); strings.Contains(string(env), "UV_") || len(p.Filesystem.Files) > 0 {
		t.Errorf("uv is told %s and %v", env, p.Filesystem.Files)
	}
	scene{keys: "use: pip", files: files, env: []string{"UV_DEFAULT_INDEX=my-co=https://uv.test/simple", "UV_INDEX_MY_CO_PASSWORD=hunter2"}}.check(t,
		"+GET https://uv.test/simple/a/", "-GET https://index.test/simple/a/", `"UV_DEFAULT_INDEX":"my-co=https://:${secrets.`)
}

func TestYarnBerry(t *testing.T) {
	p := scene{keys: "use: npm", env: []string{"NPM_CONFIG_REGISTRY=http://localhost:4873", "TOKEN=hunter2"}, files: map[string]string{
		"project/yarn.lock": "",
		"home/.yarnrc.yml":  "npmScopes: {a: {npmRegistryServer: 'https://a.test/npm'}}\nnpmRegistries: {//b.test: {npmAuthToken: '${TOKEN:-x}'}}",
	}}.check(t, "+GET https://a.test/npm/x", "+GET https://b.test/x", "+GET https://registry.yarnpkg.com/x",
		"-PUT https://registry.yarnpkg.com/x", `"hosts":["b.test:443"]`)
	for _, want := range []string{"npmRegistryServer: http://localhost:4873", "npmAuthToken: ${secrets.", "- localhost"} {
		if got := p.Filesystem.Files[berryInside]; !strings.Contains(got, want) {
			t.Errorf("no %s in %s", want, got)
		}
	}
}

func TestLoopbackMirrorYieldsToAForwardedPort(t *testing.T) {
	scene{keys: "use: npm\nnetwork: {forward: 4873}", env: []string{"NPM_CONFIG_REGISTRY=http://localhost:4873"}}.check(t,
		"registry=http://host.glassroom.internal:4873/", "omit-lockfile-registry-resolved=true")
}
