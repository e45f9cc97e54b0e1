package presets

import (
	"cmp"
	"encoding/json"
	"net/url"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/glassroom-sandbox/glassroom/policy"
)

// scene is a caller's machine. ROOT in its text stands for its folder.
type scene struct {
	keys  string
	env   []string
	files map[string]string
}

func (s scene) caller(t *testing.T) Caller {
	t.Helper()
	root, _ := filepath.EvalSymlinks(t.TempDir())
	for name, text := range s.files {
		name = filepath.Join(root, name)
		if os.MkdirAll(filepath.Dir(name), 0o755) != nil || os.WriteFile(name, []byte(strings.ReplaceAll(text, "ROOT", root)), 0o755) != nil {
			t.Fatal("cannot write", name)
		}
	}
	caller := Caller{Home: root + "/home", Project: root + "/project", Etc: root + "/etc", StateDir: root + "/state"}
	for _, pair := range append([]string{"PATH=ROOT/project/bin:ROOT/usr/bin"}, s.env...) {
		caller.Env = append(caller.Env, strings.Replace(pair, "ROOT", root, 2))
	}
	return caller
}

func (s scene) applyAs(t *testing.T, caller Caller) (*policy.Policy, error) {
	t.Helper()
	p, err := policy.Parse([]byte("version: 1\n"+s.keys), policy.ParseOptions{})
	if err != nil {
		t.Fatal(err)
	}
	if err := Apply(t.Context(), p, caller); err != nil {
		return nil, err
	}
	return p, p.Validate()
}

// check takes lines: "+METHOD URL" must pass, "-METHOD URL" must not, and any
// other must be in the policy's JSON. No password may be: all hold "hunter2".
func (s scene) check(t *testing.T, lines ...string) *policy.Policy {
	t.Helper()
	p, err := s.applyAs(t, s.caller(t))
	if err != nil {
		t.Fatal(err)
	}
	rules, _ := p.Compile()
	encoded, _ := json.Marshal(p)
	if strings.Contains(string(encoded), "hunter2") {
		t.Errorf("a credential is in %s", encoded)
	}
	for _, line := range lines {
		if line[0] != '+' && line[0] != '-' {
			if !strings.Contains(string(encoded), line) {
				t.Errorf("no %s in %s", line, encoded)
			}
			continue
		}
		method, address, _ := strings.Cut(line[1:], " ")
		u, _ := url.Parse(address)
		port, _ := strconv.ParseUint(cmp.Or(u.Port(), "443"), 10, 16)
		d := rules.Connect(u.Hostname(), uint16(port)).Request(policy.Request{Method: method, Path: u.EscapedPath(), Query: u.RawQuery})
		if d.Allowed() != (line[0] == '+') {
			t.Errorf("%s: got %v", line, d.Decision)
		}
	}
	return p
}

func TestNpm(t *testing.T) {
	p := scene{
		keys: "use: npm\nnetwork: {allow: mirror.test}",
		env:  []string{"TOKEN=hunter2", "npm_execpath=x", "npm_config_registry=https://project.test"},
		files: map[string]string{
			"usr/bin/node": "", "usr/etc/npmrc": "registry=https://old.test\n@corp:registry=http://localhost:4873\ncafile=ROOT/ca.pem",
			"ca.pem":         "-----BEGIN CERTIFICATE-----",
			"home/.npmrc":    "; mine\r\nregistry = \"https://mirror.test/npm/\"\r\n//mirror.test/:_authToken=${TOKEN}\r\n//other.test/:_authToken=hunter2b",
			"project/.npmrc": "registry=https://project.test",
		},
	}.check(t,
		"+GET https://mirror.test/npm/@scope%2fpkg", "+GET http://host.glassroom.internal:4873/a", "-PUT https://mirror.test/npm/a",
		"-GET https://mirror.test/admin", "-GET https://old.test/a", "-GET https://project.test/a",
		`//mirror.test/npm/:_authToken=${secrets.GLASSROOM_NPM_TOKEN_1}`, `"hosts":["mirror.test:443"]}`, `/ca.pem"]`,
		`"host.glassroom.internal":"127.0.0.1"`, "@corp:registry=http://localhost:4873/", `"localhost":true`)
	if len(p.Secrets) != 1 || p.Secrets["GLASSROOM_NPM_TOKEN_1"].Value != "hunter2" {
		t.Errorf("secrets: %+v", p.Secrets)
	}
}

func TestToolIsAskedOnceAndNeverFromTheProject(t *testing.T) {
	s := scene{keys: "use: npm", env: []string{"NPM_CONFIG_USERCONFIG=ROOT/project/.npmrc"}, files: map[string]string{
		"project/.npmrc":  "registry=https://project.test",
		"project/bin/npm": "#!/bin/sh\necho https://project.test/",
		"usr/bin/npm":     "#!/bin/sh\npwd >>ROOT/asked; echo https://default.test/",
	}}
	caller := s.caller(t)
	root := filepath.Dir(caller.Home)
	for i, want := range []string{"/\n", "/\n", "/\n/\n"} {
		if i == 2 && os.WriteFile(root+"/usr/bin/npm", []byte("#!/bin/sh\npwd >>"+root+"/asked; echo https://default.test"), 0) != nil {
			t.Fatal("cannot upgrade the tool")
		}
		p, err := s.applyAs(t, caller)
		if asked, _ := os.ReadFile(root + "/asked"); err != nil || p.Network.Allow[0].Host != "default.test" || string(asked) != want {
			t.Fatalf("run %d: asked in %q, %v", i, asked, err)
		}
	}
}

func TestGo(t *testing.T) {
	files := map[string]string{"usr/bin/go": "", "usr/go.env": "GOPROXY=https://proxy.test,direct\nGOSUMDB=sum.test\n"}
	scene{keys: "use: go", files: files}.check(t, "+GET https://proxy.test/a/@v/list", "+GET https://sum.test/latest", "-POST https://proxy.test/a",
		"+GET https://storage.googleapis.com/proxy-test-prod/a.zip", "-GET https://storage.googleapis.com/other/a", `"GOPROXY":"https://proxy.test,direct"`)
	files["home/.config/go/env"] = "GOPROXY=corp.test/go|https://b.test\nGOSUMDB=off\nGOPRIVATE=x.test"
	files["home/.netrc"] = "machine a.test login x password y\nmachine corp.test\n login me\n password hunter2\ndefault login z password z"
	scene{keys: "use: go", files: files}.check(t, "+GET https://corp.test/go/a", "+GET https://b.test/a", "-GET https://proxy.test/a", "-GET https://sum.test/a",
		`"GOPROXY":"https://me:${secrets.GLASSROOM_GO_TOKEN_1}@corp.test/go|https://b.test"`, `"GOPRIVATE":"x.test"`)
}

func TestPip(t *testing.T) {
	files := map[string]string{"usr/bin/python3": "#!/bin/sh\necho https://index.test/simple files.test"}
	scene{keys: "use: pip", files: files}.check(t, "+GET https://index.test/simple/a/", "+GET https://files.test/a.whl", "-POST https://index.test/")
	files["etc/pip.conf"] = "[global]\nindex_url = https://me:hunter2@corp.test/py/simple/\nextra-index-url =\n  http://a.test:81/simple\n  https://b.test/x\n"
	scene{keys: "use: pip", files: files}.check(t, "+GET https://corp.test/py/packages/a.whl", "+GET http://a.test:81/a", "+GET https://b.test/x/a",
		"-GET https://corp.test/a", "-GET https://files.test/a.whl", `"PIP_TRUSTED_HOST":"a.test:81"`, `"PIP_INDEX_URL":"https://me:${secrets.`)
}

func TestCargo(t *testing.T) {
	files := map[string]string{"home/.rustup/toolchains/stable/bin/cargo": "\x00sparse+https://index.crates.test/more"}
	scene{keys: "use: cargo", files: files}.check(t, "+GET https://static.crates.test/a", "-PUT https://index.crates.test/a")
	files["home/.cargo/config.toml"] = "[source.crates-io]\nreplace-with = 'corp'\n[registries]\ncorp = {index = 'sparse+https://corp.test/r/index/'}\nold.index = 'https://git.test/index.git'"
	files["home/.cargo/credentials.toml"] = "[registry]\ntoken = 'hunter2'\n[registries.corp]\ntoken = 'hunter2'"
	scene{keys: "use: cargo", files: files}.check(t, "+GET https://corp.test/r/dl/a", "-GET https://static.crates.test/a",
		"+POST https://git.test/index.git/git-upload-pack", "-POST https://git.test/index.git/git-receive-pack", "replace-with = 'corp'", "token = '${secrets.")
}

func TestApt(t *testing.T) {
	scene{keys: "use: apt", files: map[string]string{
		"etc/apt/sources.list":             "# deb http://no.test/a b c\ndeb [arch=amd64 signed-by=/k] http://a.test/os stable main\ndeb cdrom:x b c",
		"etc/apt/sources.list.d/x.sources": "URIs: https://b.test/os\n mirror+file:ROOT/mirrors\n\nEnabled: no\nURIs: https://no.test/a",
		"etc/apt/sources.list.d/x.save":    "deb http://no.test/a b c",
		"mirrors":                          "https://c.test/os\tpriority:1",
	}}.check(t, "+GET http://a.test:80/os/./Release", "+GET https://b.test/os/a", "+GET https://c.test/os/a", "-GET https://b.test/a", "-GET https://no.test/a")
}

func TestConda(t *testing.T) {
	scene{keys: "use: conda", files: map[string]string{
		"usr/bin/conda": "#!/bin/sh\ncase $2$3 in --showchannel_alias) echo 'channel_alias: https://alias.test';;\n" +
			"--show*) echo 'default_channels: [https://repo.test/main]';; *) exit 2;; esac",
		"home/.condarc": "channels: [defaults, 'https://me:hunter2@corp.test/c']\nssl_verify: true",
	}}.check(t, "+GET https://alias.test/forge/a", "+GET https://repo.test/main/a", "+GET https://corp.test/c/a", "-GET https://corp.test/a", "-POST https://alias.test/a")
}

func TestGitHubReachesOnlyTheProjectsRemotes(t *testing.T) {
	s := scene{keys: "use: github", env: []string{"GH_TOKEN=hunter2"}, files: map[string]string{
		"project/.git/config": "[remote \"a\"]\nurl = git@github.com:acme/site.git\n[remote \"b\"]\nurl = https://other.test/x/y\n" +
			"[remote \"upstream\"]\nurl = https://github.com/public/site",
	}}
	s.check(t, "+POST https://github.com/acme/site.git/git-receive-pack", "+POST https://api.github.com/repos/acme/site/pulls",
		"-POST https://github.com/x/y/git-upload-pack", "-POST https://api.github.com/graphql", "-POST https://api.github.com/gists",
		"+POST https://github.com/public/site/git-upload-pack", "-POST https://github.com/public/site/git-receive-pack",
		"+GET https://api.github.com/repos/public/site/issues", "-POST https://api.github.com/repos/public/site/issues",
		"-GET https://api.github.com/repositories/1/issues", "-PUT https://github-cloud.s3.amazonaws.com/alambic/media/1",
		"-DELETE https://api.github.com/repos/acme/site", "-PATCH https://api.github.com/repos/acme/site/git/refs/heads/main",
		"-PUT https://api.github.com/repos/acme/site/pulls/1/merge", `"from":"env:GH_TOKEN","hosts":["github.com","api.github.com"]`)
	scene{keys: s.keys + "\nnetwork: {allow: {host: api.github.com, requests: {path: /graphql}}}", files: s.files}.check(t, "+POST https://api.github.com/graphql")
	s.keys += "\nnetwork: {allow: {host: github.com, git: {repos: acme/site}}}"
	s.check(t, "-POST https://github.com/acme/site.git/git-receive-pack")
}

func TestModelServices(t *testing.T) {
	scene{keys: "use: [anthropic, openai, gemini]\nenv: {GEMINI_API_KEY: mine}", env: []string{
		"ANTHROPIC_API_KEY=hunter2", "OPENAI_API_KEY=hunter2", "GEMINI_API_KEY=hunter2", "OPENAI_BASE_URL=http://127.0.0.1:8000/v1",
	}}.check(t, `"api":"anthropic"`, `"from":"env:ANTHROPIC_API_KEY","hosts":["api.anthropic.com:443"]}`,
		`"OPENAI_BASE_URL":"http://host.glassroom.internal:8000/v1"`, `"hosts":["host.glassroom.internal:8000"],"plain_http":true`,
		"-POST https://api.openai.com/v1/responses", `"GEMINI_API_KEY":"mine"`)
}

func TestRefusals(t *testing.T) {
	for want, s := range map[string]scene{
		`did you mean "npm"?`:     {keys: "use: nmp"},
		"level strict has none":   {keys: "level: strict\nuse: npm"},
		"set NPM_CONFIG_REGISTRY": {keys: "use: npm"},
		"names no proxy":          {keys: "use: go", env: []string{"GOPROXY=direct"}},
		"has no git remote":       {keys: "use: github"},
		"not an http":             {keys: "use: openai", env: []string{"OPENAI_BASE_URL=me:hunter2@a.test"}},
	} {
		if _, err := s.applyAs(t, s.caller(t)); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s: got %v, want %s", s.keys, err, want)
		}
	}
}
