package policy

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"os"
	"reflect"
	"strings"
	"testing"
	"unicode/utf16"

	"github.com/santhosh-tekuri/jsonschema/v6"
	"go.yaml.in/yaml/v3"
)

var testOptions = ParseOptions{Name: "p.yaml", Dir: "/srv/app", Home: "/home/me"}

func load(text string) (*Policy, error) {
	p, err := Parse([]byte(text), testOptions)
	if err != nil {
		return nil, err
	}
	return p, p.Validate()
}

// mustLoad reads the keys that follow the version.
func mustLoad(t testing.TB, keys string) *Policy {
	t.Helper()
	p, err := load("version: 1\n" + keys)
	if err != nil {
		t.Fatal(err)
	}
	return p
}

func encoded(t testing.TB, p *Policy) string {
	t.Helper()
	data, err := json.Marshal(p)
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

func sample(t testing.TB) string {
	t.Helper()
	data, err := os.ReadFile("testdata/full.yaml")
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

func TestParseSample(t *testing.T) {
	p, err := load(sample(t))
	if err != nil {
		t.Fatal(err)
	}
	for _, want := range []string{
		`"path":"/srv/app"`, `"read":["/home/me/exports"]`, `"write":["/srv/app/out"]`,
		`{"host":"git.example.com","port":22}`, `"body_schema":"/srv/app/item.json"`, `"rate":"60/min"`,
		`"publish":["3000","8080:80"]`, `"cpus":1.5,"memory":"512MiB"`, `"disk":"10GiB"`, `"upload":"none"`, `"time":"1h30m"`,
		`"hide":["secrets/**"]`, `"secrets/**"],"show"`, `"sinks":[{"type":"syslog"}]`,
	} {
		if got := encoded(t, p); !strings.Contains(got, want) {
			t.Errorf("no %s in %s", want, got)
		}
	}
}

func TestFilesAsEditorsSaveThem(t *testing.T) {
	text := sample(t)
	wide := func(order binary.AppendByteOrder, s string) (out []byte) {
		for _, unit := range utf16.Encode([]rune(s)) {
			out = order.AppendUint16(out, unit)
		}
		return out
	}
	want, _ := load(text)
	var indented bytes.Buffer
	if err := json.Indent(&indented, []byte(encoded(t, want)), "\t", "\t"); err != nil {
		t.Fatal(err)
	}
	for name, saved := range map[string]string{
		"BOM":              "\ufeff" + text,
		"CRLF":             strings.ReplaceAll(text, "\n", "\r\n"),
		"CR":               strings.ReplaceAll(text, "\n", "\r"),
		"UTF-16LE":         string(wide(binary.LittleEndian, "\ufeff"+text)),
		"UTF-16BE":         string(wide(binary.BigEndian, "\ufeff"+text)),
		"UTF-16 no BOM":    string(wide(binary.LittleEndian, text)),
		"Latin-1 comment":  "# caf\xe9\n" + text,
		"document markers": "---\n" + text + "---\n",
		"Ctrl-Z":           text + "\x1a",
		"JSON":             encoded(t, want),
		"JSON with tabs":   "\t" + indented.String(),
	} {
		if got, err := load(saved); err != nil || encoded(t, got) != encoded(t, want) {
			t.Errorf("%s: read differently, error %v", name, err)
		}
	}
	if p, err := load(`{"version": 1, "env": {"A": "\ud83d\ude00 \\ud83d\/"}}`); err != nil || p.Env["A"] != "\U0001f600 \\ud83d/" {
		t.Errorf("JSON escapes: %v, %v", p, err)
	}
}

func TestSpellingsThatMeanTheSame(t *testing.T) {
	for format, spellings := range map[string][]string{
		"limits: {memory: %s}":               {"512MiB", "512m", "512M", "512MB", "512 MiB", "512Mi", "0.5g", "536870912"},
		"limits: {time: %s}":                 {"90m", "1h30m", "1h 30m", "1.5 hours", "5400s"},
		"limits: {io: %s}":                   {"2MiB/s", "2m", "2 MB / sec"},
		"network: {rate: %s}":                {"60/min", "60/m", "60 per minute", "60/60s"},
		"guard: {scrub_output: %s}":          {"true", "True", "yes", "ON", `"true"`},
		"budget: {tokens: %s}":               {"2000000", "2_000_000", "2e6", `"2,000,000"`},
		"budget: {usd: %s}":                  {"5", "5.00", "$5"},
		"level: %s":                          {"light", "Light", `" LIGHT "`},
		"network: {allow: %s}":               {"[a.test]", "a.test", `"https://A.Test/"`, "[A.TEST.]", "{host: a.test}"},
		"network: {allow: [%s]}":             {"a.test:22", `"ssh://a.test"`, "{host: a.test, port: 22}", `{host: "a.test:22"}`},
		"network: {deny: [%s]}":              {"xn--bcher-kva.test", "B\u00fccher.test"},
		"network: {methods: %s}":             {"[GET]", "get", "[GET, get]"},
		"network: %s":                        {"{}", "", "{allow: }", "{allow: []}", "null"},
		"env: %s":                            {`{A: "1.10"}`, "{A: 1.10}", "[A=1.10]"},
		"filesystem: {read: %s}":             {"[/srv/data]", "../data/", "[/srv//data, /srv/data]"},
		"network: {allow: [%s]}\nimage: abc": {"{host: a.test, private: true}, {host: b.test, private: true}", "&a {host: a.test, private: true}, {<<: *a, host: b.test}"},
	} {
		want := encoded(t, mustLoad(t, fmt.Sprintf(format, spellings[0])))
		for _, spelling := range spellings[1:] {
			if got := encoded(t, mustLoad(t, fmt.Sprintf(format, spelling))); got != want {
				t.Errorf(format+" differs from %s", spelling, spellings[0])
			}
		}
	}
}

func TestCommentAboveJSON(t *testing.T) {
	_, err := readDocument([]byte("// exported\n{\n  \"version\": 1\n}\n"))
	if err == nil || !strings.Contains(err.Message, "a comment starts with #") {
		t.Errorf("got %v", err)
	}
}

func TestRefusals(t *testing.T) {
	// The keys start on line 2.
	for keys, want := range map[string]string{
		"netwrok: {}":                             `p.yaml:2:1: unknown key "netwrok"; did you mean "network"?`,
		"limits:\n  memroy: 1g":                   `p.yaml:3:3: limits: unknown key "memroy"; did you mean "memory"?`,
		"memory: 1g":                              "did you mean limits.memory?",
		"limits.memory: 1g":                       "key of its own",
		"level: stict":                            `p.yaml:2:8: level: unknown value "stict"; did you mean "strict"?`,
		"image: a\nimage: b":                      "p.yaml:3:1: image: is set twice, here and on line 2",
		"```yaml\nlevel: light":                   "not valid YAML: the line is a Markdown code fence",
		"level:\u00a0light\nuser: root":           "not valid YAML: a no-break space follows a colon",
		"// mine\nlevel: light":                   "a comment starts with #",
		"network:\n\tallow: a.test":               "p.yaml:3:2: not valid YAML: the line is indented with a tab",
		"network:\n  allow:\n    - *.a.test":      "p.yaml:4:5: not valid YAML: a value that starts with * needs quotes",
		"limits:\n  cpus: 1\n  disk: 1g\n io: 1m": "p.yaml:5:2: not valid YAML",
		"---\nversion: 1":                         "p.yaml:3:1: a second document",
		"limits: {memory: 512}":                   "needs a unit",
		"limits: {memory: 0}":                     `could mean "nothing" or "no limit"`,
		`limits: {memory: "1,5g"}`:                "comma",
		"limits: {memory: 99999999t}":             "too large",
		"limits: {memory: -1g}":                   "positive",
		"limits: {memory: [1g]}":                  "takes one value",
		"limits: {memory: }":                      "has no value",
		"limits: {time: 30}":                      "units",
		"limits: {cpus: .nan}":                    "not a positive number",
		"limits: {processes: 1.5}":                "whole number",
		"budget: {tokens: 2.000}":                 "decimals or thousands",
		"budget: {usd: 0}":                        "could mean",
		"budget: {prices: {m: {input: 1}}}":       "output is missing",
		"commands: {allow: }":                     `could mean "nothing" or "anything"`,
		"commands: {deny: [git push]}":            "do not look at arguments",
		"env: {A: }":                              "has no value",
		"env: {A: caf\xe9}":                       "not UTF-8",
		"env: {A: \u201c1\u201d}":                 "curly quote",
		`env: {A: "${secrets.B}"}`:                `the secret "B"`,
		"home: ../x":                              "is not a name",
		"filesystem: {read: [~]}":                 "bare ~",
		"filesystem: {read: $HOME/x}":             "none are expanded",
		"filesystem: {read: /a, write: /a}":       "in filesystem.read too",
		"workspace:\n  hide:\n    - !a b":         "as a tag",
		"workspace: {hide: ../x}":                 "p.yaml:2:19: workspace.hide",
		"workspace: {path: ., hide: /srv/app/x}":  "write /x",
		"use: npm":                                "applied by the command line",
		"level: strict\nnetwork: {allow: a.test}": "p.yaml:3:18: network.allow: level strict has no network",
		"level: light\nuser: root":                "p.yaml:3:7: user: root needs a kernel",

		`network: {allow: "https://a.test/v1"}`:                          "has a path",
		`network: {allow: "https://me:pw@a.test"}`:                       "cannot carry a user name",
		`network: {allow: "postgres://a.test"}`:                          "does not say its port",
		"network: {allow: .a.test}":                                      "could mean the name or its subdomains",
		"network: {allow: a*.test}":                                      "whole first label",
		`network: {allow: "a.test, b.test"}`:                             "not one host",
		"network: {allow: a.test:70000}":                                 "not a port",
		"network: {allow: 10.0.0.0/8}":                                   "address range",
		"network: {allow: 127.0.0.1:80}":                                 "network.forward",
		"network: {allow: {a.test: 22}}":                                 "a.test:PORT",
		`network: {allow: {host: "a.test:1", port: 2}}`:                  "keep one",
		`network: {allow: {host: "*", private: true}}`:                   "name the private ones",
		"network: {allow: {host: a.test, requests: }}":                   "could mean",
		"network: {allow: {host: a.test, requests: [null]}}":             "could mean",
		"network: {allow: {host: a.test, requests: {method: []}}}":       "could mean",
		"network: {allow: {host: a.test, requests: {method: PSOT}}}":     `did you mean "POST"?`,
		"network: {allow: {host: a.test, requests: {path: v1}}}":         "must start with /",
		"network: {allow: {host: a.test, requests: {path: /v1**}}}":      "whole segment",
		"network: {allow: {host: a.test, inspect: no, requests: []}}":    "cannot go with requests",
		"network: {allow: {host: a.test, git: {repos: a/b, push: dev}}}": "not a full ref",
		"network: {hosts: {a.test: b.test}}":                             "p.yaml:2:19: network.hosts.a.test",
		"secrets: {A: {from: env:A}}":                                    "hosts is missing",
		`secrets: {A: {from: env:A, hosts: "*"}}`:                        "any host",
		"secrets: {A: {from: env:A, hosts: a.test}}\nenv: {A: x}":        "in env too",
	} {
		if _, err := load("version: 1\n" + keys); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %s", keys, err, want)
		}
	}
	for text, want := range map[string]string{
		"":                       "the file is empty",
		"- a":                    "lines of `key: value`",
		"level: light":           "version is missing",
		"version: 2\nnovelty: 1": "p.yaml:1:10: version: version 2 is not known",
		"\x7fELF\x00\x00\x00":    "not text",
	} {
		if _, err := load(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %s", text, err, want)
		}
	}
}

func TestOnlyAMicroVMIsEmulated(t *testing.T) {
	if _, err := load("version: 1\nisolation: microvm\nemulate: true"); err != nil {
		t.Error(err)
	}
	if _, err := load("version: 1\nemulate: true"); err == nil || !strings.Contains(err.Error(), "only a microVM") {
		t.Errorf("got %v", err)
	}
}

func TestPastedSecretIsNotEchoed(t *testing.T) {
	_, err := load("version: 1\nsecrets: {A: {from: sk-12345, hosts: a.test}}")
	if err == nil || strings.Contains(err.Error(), "sk-12345") {
		t.Fatalf("got %v", err)
	}
}

func TestOversizeAndBombs(t *testing.T) {
	bomb := "version: 1\na0: &a0 [x, x]\n"
	for i := 1; i < 60; i++ {
		bomb += fmt.Sprintf("a%d: &a%[1]d [*a%d, *a%[2]d]\n", i, i-1)
	}
	padded := "version: 1\n#" + strings.Repeat("x", MaxFileSize-12)
	if _, err := load(padded); err != nil {
		t.Errorf("at the limit: %v", err)
	}
	for text, want := range map[string]string{
		padded + "x":                         "over 1 MiB",
		bomb:                                 "aliases",
		"version: 1\nenv: &a {<<: *a}":       "aliases",
		"a: " + strings.Repeat("[", 100_000): "depth",
	} {
		if _, err := load(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.30q: got %v, want %s", text, err, want)
		}
	}
}

func TestLevelsAndMerging(t *testing.T) {
	for level, want := range map[Level]string{
		Strict:   "gvisor readonly 1GiB 10m noexec=true [] none scrub=false off",
		Standard: "gvisor review 4GiB 8h noexec=false [] none scrub=false off",
		Light:    "container review 4GiB 8h noexec=false [] 600/min scrub=true off",
		Minimal:  "container readonly 4GiB 8h noexec=false [GET HEAD] none scrub=true warn",
	} {
		p := mustLoad(t, "level: "+string(level))
		got := fmt.Sprintf("%s %s %s %s noexec=%t %s %s scrub=%t %s", p.Isolation, p.Workspace.Mode, p.Limits.Memory, p.Limits.Time,
			p.Filesystem.NoExec, p.Network.Methods, p.Network.Rate, p.Guard.ScrubOutput, p.Guard.ScreenInput)
		if got != want {
			t.Errorf("%s: got %s, want %s", level, got, want)
		}
	}
	p, err := Parse([]byte("version: 1\nlevel: strict\nlimits: {time: 1m}\nnetwork: {methods: PUT}"), ParseOptions{Level: Minimal})
	if err != nil {
		t.Fatal(err)
	}
	if got := fmt.Sprint(p.Level, " ", p.Limits.Memory, " ", p.Limits.Time, p.Network.Methods); got != "minimal 4GiB 1m [GET HEAD PUT]" {
		t.Errorf("the file over another level: %s", got)
	}
	if (&Policy{}).Validate() == nil || Default("lax").Validate() == nil {
		t.Error("a zero policy or an unknown level is valid")
	}
}

func TestJSONKeepsEmptyApartFromAbsent(t *testing.T) {
	p := mustLoad(t, "commands: {allow: []}\nnetwork: {allow: [{host: a.test, requests: []}, {host: b.test, requests: {query: {}}}]}")
	var back Policy
	if err := json.Unmarshal([]byte(encoded(t, p.Clone())), &back); err != nil {
		t.Fatal(err)
	}
	if back.Commands.Allow == nil || back.Network.Allow[0].Requests == nil || back.Network.Allow[1].Requests[0].Query == nil {
		t.Errorf("an empty list became an absent one: %s", encoded(t, &back))
	}
}

// fill gives every list, map and pointer below v some content.
func fill(v reflect.Value) {
	switch v.Kind() {
	case reflect.Struct:
		for i := range v.NumField() {
			if v.Field(i).CanSet() {
				fill(v.Field(i))
			}
		}
	case reflect.Pointer:
		v.Set(reflect.New(v.Type().Elem()))
		fill(v.Elem())
	case reflect.Slice:
		v.Set(reflect.MakeSlice(v.Type(), 1, 1))
		fill(v.Index(0))
	case reflect.Map:
		element := reflect.New(v.Type().Elem()).Elem()
		fill(element)
		v.Set(reflect.MakeMap(v.Type()))
		v.SetMapIndex(reflect.ValueOf("k"), element)
	}
}

func TestCloneSharesNothing(t *testing.T) {
	var p Policy
	fill(reflect.ValueOf(&p).Elem())
	var compare func(a, b reflect.Value, name string)
	compare = func(a, b reflect.Value, name string) {
		switch a.Kind() {
		case reflect.Struct:
			for i := range a.NumField() {
				if field := a.Type().Field(i); field.IsExported() {
					compare(a.Field(i), b.Field(i), name+"."+field.Name)
				}
			}
			return
		case reflect.Pointer:
			compare(a.Elem(), b.Elem(), name)
		case reflect.Slice:
			compare(a.Index(0), b.Index(0), name)
		case reflect.Map:
			compare(a.MapIndex(reflect.ValueOf("k")), b.MapIndex(reflect.ValueOf("k")), name)
		default:
			return
		}
		if a.Pointer() == b.Pointer() {
			t.Errorf("Clone shares %s", name)
		}
	}
	compare(reflect.ValueOf(p), reflect.ValueOf(*p.Clone()), "Policy")
}

func TestEveryKeyIsDescribed(t *testing.T) {
	seen := map[string]bool{}
	var walk func(reflect.Type, string)
	walk = func(typ reflect.Type, entry string) {
		seen[entry] = true
		switch {
		case isScalar(typ):
		case typ.Kind() == reflect.Struct:
			for name, field := range fieldsOf(typ) {
				walk(field.Type, join(entry, name))
			}
		case typ.Kind() == reflect.Map:
			walk(typ.Elem(), entry+".*")
		default:
			walk(typ.Elem(), entry)
		}
	}
	walk(reflect.TypeFor[Policy](), "")
	delete(seen, "")
	if got, want := sortedKeys(keys()), sortedKeys(seen); !reflect.DeepEqual(got, want) {
		t.Errorf("the keys table has\n%v\nand Policy has\n%v", got, want)
	}
}

func TestSchema(t *testing.T) {
	doc, err := jsonschema.UnmarshalJSON(bytes.NewReader(Schema()))
	compiler := jsonschema.NewCompiler()
	if err != nil || compiler.AddResource("policy.json", doc) != nil {
		t.Fatal("the schema is not JSON", err)
	}
	compiled := compiler.MustCompile("policy.json")
	full, _ := load(sample(t))
	for text, valid := range map[string]bool{
		sample(t): true, encoded(t, full): true, "{version: 1, network: {allow: null}}": true,
		"{}": false, "version: 2": false, "{version: 1, netwrok: {}}": false, "{version: 1, level: lax}": false,
		"{version: 1, network: {allow: [{port: 1}]}}": false, "{version: 1, commands: {allow: null}}": false,
	} {
		var value any
		if err := yaml.Unmarshal([]byte(text), &value); err != nil {
			t.Fatal(err)
		}
		if err := compiled.Validate(value); (err == nil) != valid {
			t.Errorf("%.60q: %v", text, err)
		}
	}
}

// A valid policy compiles, and its encoding reads back as the same policy.
func FuzzParse(f *testing.F) {
	f.Add(sample(f))
	f.Add("version: 1\nlevel: minimal\nenv: [A=b]\nnetwork: {allow: [&a {host: a.test}, {<<: *a, port: 1}]}")
	f.Fuzz(func(t *testing.T, text string) {
		p, err := load(text)
		if err != nil {
			return
		}
		if _, err := p.Compile(); err != nil {
			t.Fatal(err)
		}
		var back Policy
		if err := json.Unmarshal([]byte(encoded(t, p)), &back); err != nil || encoded(t, &back) != encoded(t, p) {
			t.Fatalf("%s read back differently: %v", encoded(t, p), err)
		}
	})
}
