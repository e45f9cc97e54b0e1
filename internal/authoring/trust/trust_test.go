package trust

import (
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/glassroom-sandbox/glassroom/policy"
)

const setUp = `
cat >glassroom.yaml <<END
version: 1
filesystem: {read: data, write: out/new}
network: {ca: ca.pem, allow: {host: a.test, requests: {body_schema: item.json}}}
secrets: {A: {from: "command:sh get.sh", hosts: a.test}, B: {from: "file:token", hosts: a.test}}
END
echo '{"$ref": "parts/id.json#/x"}' >item.json
mkdir data parts
echo '{"$ref": "../item.json"}' >parts/id.json
touch ca.pem get.sh token`

func TestAcceptanceCoversWhatThePolicyRefersTo(t *testing.T) {
	for change, want := range map[string]string{
		"echo x >token; echo x >data/f; mkdir -p out/new; touch glassroom.yaml": "",

		"echo >>glassroom.yaml":           "has changed since",
		"echo >>item.json":                "item.json, which has changed",
		"echo >>parts/id.json":            "id.json, which has changed",
		"rm ca.pem":                       "ca.pem, which has changed",
		"echo x >get.sh":                  "get.sh, which has changed",
		"touch sh":                        "sh, which has changed",
		"rmdir data; ln -s parts data":    "data, which leads somewhere else",
		"ln -s missing out":               "out/new, which leads somewhere else",
		"ln -sf ca.pem token":             "token, which leads somewhere else",
		"rm -r state/trust":               "has not been accepted",
		"truncate -s 5 state/trust/*":     "damaged",
		"sed -i s/:1,/:2,/ state/trust/*": "has version 2",
	} {
		dir := t.TempDir()
		after := func(script string) *Content {
			cmd := exec.Command("sh", "-ec", script)
			cmd.Dir = dir
			if out, err := cmd.CombinedOutput(); err != nil {
				t.Fatal(err, string(out))
			}
			data, _ := os.ReadFile(dir + "/glassroom.yaml")
			p, err := policy.Parse(data, policy.ParseOptions{Dir: dir})
			if err != nil {
				t.Fatal(err)
			}
			content, err := Describe(dir+"/glassroom.yaml", data, p)
			if err != nil {
				t.Fatal(err)
			}
			return content
		}
		if err := after(setUp).Accept(dir + "/state"); err != nil {
			t.Fatal(err)
		}
		if err := after(change).Check(dir + "/state"); (err == nil) != (want == "") || err != nil && !strings.Contains(err.Error(), want) {
			t.Errorf("after %q: got %v, want %q", change, err, want)
		}
	}
}
