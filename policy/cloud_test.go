package policy_test

import (
	"strings"
	"testing"

	"github.com/glassroom-sandbox/glassroom/policy"
)

func TestCloudSecrets(t *testing.T) {
	const aws, google = `from: login:aws, hosts: ["*.amazonaws.com"]`, "from: login:google, hosts: "
	for keys, refused := range map[string]string{
		aws + ", services: [S3, bedrock, sts]":                "",
		`from: "login:aws#work", hosts: a.test, services: s3`: "",
		`from: "login:aws#", hosts: a.test, services: s3`:     "name the profile",
		aws:                                   "services must list",
		aws + ", services: [iam]":             "hands out real credentials",
		aws + ", services: [sso]":             "hands out real credentials",
		aws + `, services: ["*"]`:             "one AWS service",
		aws + ", services: [bedrock-runtime]": "signed as bedrock",
		"from: env:KEY, hosts: a.test, services: [s3]":      "only with from: login:aws",
		"from: login:azure, hosts: a.test":                  "login:google",
		google + "[storage.googleapis.com, iam.corp.test]":  "",
		google + `["*.googleapis.com"]`:                     "name each service's host",
		google + "[IAMCredentials.mtls.googleapis.com:443]": "hands out real credentials",
		google + "[content-sts.googleapis.com]":             "hands out real credentials",
	} {
		p, err := policy.Parse([]byte("version: 1\nsecrets: {KEY: {"+keys+"}}"), policy.ParseOptions{})
		if err == nil {
			err = p.Validate()
		}
		if (err == nil) != (refused == "") || err != nil && !strings.Contains(err.Error(), refused) {
			t.Errorf("%s: got %v, want %q", keys, err, refused)
		}
	}
}
