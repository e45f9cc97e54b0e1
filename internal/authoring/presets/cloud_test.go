package presets

import (
	"strings"
	"testing"
)

func TestS3(t *testing.T) {
	files := map[string]string{"home/.aws/config": "\ufeff[default]\r\nregion=us-west-1\r\n[profile work]\r\nregion = eu-west-1 # Ireland\r\n"}
	const aws = ".s3.eu-west-1.amazonaws.com/"
	env := []string{"AWS_PROFILE=work", "AWS_SECRET_ACCESS_KEY=hunter2"}
	scene{keys: "use: s3", env: env, files: files}.check(t,
		"+GET https://any"+aws+"a%20b", "-PUT https://any"+aws+"a", "-GET https://sts.eu-west-1.amazonaws.com/",
		`"from":"login:aws","hosts":["*.amazonaws.com:443"],"services":["s3"]`, `"AWS_REGION":"eu-west-1"`, `[work]\n`)
	scene{keys: "use: s3\nnetwork: {allow: mine" + strings.TrimSuffix(aws, "/") + "}", env: env, files: files}.check(t,
		"+PUT https://mine"+aws+"a", "-GET https://any"+aws+"a", "+GET https://s3.eu-west-1.amazonaws.com/", "-GET https://s3.eu-west-1.amazonaws.com/any/a")

	const local = "http://host.glassroom.internal:9000"
	env = []string{"AWS_ENDPOINT_URL=http://localhost:9000"}
	scene{keys: "use: s3", env: env}.check(t, "+GET "+local+"/b/a", "-PUT "+local+"/b/a", `"AWS_ENDPOINT_URL_S3":"`+local+`"`, `"plain_http":true`)
	scene{keys: "use: s3\nnetwork: {allow: 'host.glassroom.internal:9000'}", env: env}.check(t, "+PUT "+local+"/b/a")
}

func TestBedrock(t *testing.T) {
	const runtime = "https://bedrock-runtime.us-west-2.amazonaws.com"
	scene{keys: "use: [bedrock, s3]\nenv: {AWS_REGION: us-west-2, AWS_PROFILE: work}"}.check(t,
		"+POST "+runtime+"/model/a.b-v1%3A0/invoke", "+POST "+runtime+"/model/arn%3Aa%2Fb/converse-stream", "-POST "+runtime+"/async-invoke",
		"+GET https://bedrock.us-west-2.amazonaws.com/inference-profiles", "-POST https://bedrock.us-west-2.amazonaws.com/model-invocation-job",
		`"from":"login:aws#work"`, `"services":["bedrock","s3"]`, `"api":"bedrock"`)
	p := scene{keys: "use: bedrock", env: []string{"AWS_BEARER_TOKEN_BEDROCK=hunter2"}}.check(t, `"from":"env:AWS_BEARER_TOKEN_BEDROCK"`)
	if len(p.Secrets) != 1 {
		t.Errorf("a Bedrock API key needs no other secret: %v", p.Secrets)
	}
}

func TestVertex(t *testing.T) {
	const host, model = "https://us-east5-aiplatform.googleapis.com/v1/projects/", "/locations/us-east5/publishers/google/models/m:generateContent"
	scene{
		keys: "use: vertex", env: []string{"GOOGLE_CLOUD_LOCATION=us-east5", "VERTEX_REGION_CLAUDE_HAIKU_4_5=eu", "GOOGLE_APPLICATION_CREDENTIALS=ROOT/key"},
		files: map[string]string{"key": `{"project_id": "mine", "private_key": "hunter2"}`},
	}.check(t, "+POST "+host+"mine"+model, "-POST "+host+"theirs"+model, "-POST "+host+"mine/locations/us-east5/customJobs",
		"+POST https://oauth2.googleapis.com/token", "-POST https://iamcredentials.googleapis.com/", `"aiplatform.eu.rep.googleapis.com:443"`)
}

func claudeWith(settings string) scene {
	return scene{keys: "use: claude", env: []string{"ANTHROPIC_API_KEY=hunter2"}, files: map[string]string{"home/.claude/settings.json": settings}}
}

func TestClaudeOnACloud(t *testing.T) {
	const direct = "POST https://api.anthropic.com/v1/messages"
	claudeWith(`{"env": {"CLAUDE_CODE_USE_BEDROCK": 1, "AWS_PROFILE": "work", "ANTHROPIC_DEFAULT_OPUS_MODEL": "us.opus"}}`).check(t,
		"-"+direct, `"from":"login:aws#work"`, `"ANTHROPIC_DEFAULT_OPUS_MODEL":"us.opus"`, `"CLAUDE_CODE_USE_BEDROCK":"1"`)
	claudeWith(`{"env": {"CLAUDE_CODE_USE_BEDROCK": "true", "AWS_BEARER_TOKEN_BEDROCK": "hunter2"}}`).check(t, "-"+direct, `"from":"value"`)
	claudeWith(`{"env": {"CLAUDE_CODE_USE_BEDROCK": "0"}}`).check(t, "+"+direct)
}

func TestCloudSettingsThatAreRefused(t *testing.T) {
	for want, s := range map[string]scene{
		"export GOOGLE_CLOUD_PROJECT": {keys: "use: vertex"},
		"not the id":                  {keys: "use: vertex", env: []string{"GOOGLE_CLOUD_PROJECT=*"}},
		"not a Google Cloud location": {keys: "use: vertex", env: []string{"GOOGLE_CLOUD_PROJECT=p", "CLOUD_ML_REGION=a.test/"}},
		"not an AWS region":           {keys: "use: s3", env: []string{"AWS_REGION=a.test/"}},
		"export it instead":           claudeWith(`{"env": {"CLAUDE_CODE_USE_BEDROCK": "1", "AWS_ACCESS_KEY_ID": "id"}}`),
		"credential_process":          claudeWith(`{"env": {"CLAUDE_CODE_USE_BEDROCK": "1"}, "awsCredentialExport": "keys"}`),
	} {
		if _, err := s.applyAs(t, s.caller(t)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
