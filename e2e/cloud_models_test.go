//go:build integration

package e2e

import (
	"bytes"
	"encoding/base64"
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"io"
	"net/http"
	"os/exec"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/glassroom-sandbox/glassroom/audit"
	"github.com/glassroom-sandbox/glassroom/internal/testkit/sandboxtest"
)

// sendAWSEvent writes one event of an application/vnd.amazon.eventstream.
func sendAWSEvent(w http.ResponseWriter, kind, payload string) {
	var headers []byte
	for _, h := range [][2]string{{":event-type", kind}, {":content-type", "application/json"}, {":message-type", "event"}} {
		const text = 7
		headers = append(append(append(headers, byte(len(h[0]))), h[0]...), text, 0, byte(len(h[1])))
		headers = append(headers, h[1]...)
	}
	event := binary.BigEndian.AppendUint32(nil, uint32(16+len(headers)+len(payload)))
	event = binary.BigEndian.AppendUint32(event, uint32(len(headers)))
	event = append(append(binary.BigEndian.AppendUint32(event, crc32.ChecksumIEEE(event)), headers...), payload...)
	w.Header().Set("Content-Type", "application/vnd.amazon.eventstream")
	_, _ = w.Write(binary.BigEndian.AppendUint32(event, crc32.ChecksumIEEE(event)))
	_ = http.NewResponseController(w).Flush()
}

const (
	cloudKey   = "real-secret-key-0123456789"
	cloudToken = "real-session-token-0123456789"
)

// botoSigner prints the signature that botocore makes of the request on its input. moto has no streams for Bedrock.
const botoSigner = `
import http.client, sys
from botocore import auth, awsrequest, credentials

method, target, _ = sys.stdin.buffer.readline().decode().split()
got = http.client.parse_headers(sys.stdin.buffer)
names = got["Authorization"].split("SignedHeaders=")[1].split(",")[0].split(";")
request = awsrequest.AWSRequest(method, "https://" + got["Host"] + target, {n: got[n] for n in names}, sys.stdin.buffer.read())
request.context["timestamp"] = got["X-Amz-Date"]
signer = auth.SigV4Auth(credentials.Credentials("id", sys.argv[1]), "bedrock", "us-west-2")
print(signer.signature(signer.string_to_sign(request, signer.canonical_request(request)), request))
`

// checkBedrockSignature has botocore check a request's signature, and returns the body.
func checkBedrockSignature(t *testing.T, r *http.Request) []byte {
	body, _ := io.ReadAll(r.Body)
	var raw bytes.Buffer
	fmt.Fprintf(&raw, "%s %s HTTP/1.1\r\nHost: %s\r\n", r.Method, r.RequestURI, r.Host)
	_ = r.Header.Write(&raw)
	raw.WriteString("\r\n" + string(body))
	cmd := exec.Command(condaTool("broker", "python3"), "-c", botoSigner, cloudKey)
	cmd.Stdin, cmd.Env = &raw, []string{"AWS_EC2_METADATA_DISABLED=true"}
	want, err := cmd.CombinedOutput()
	if got := r.Header.Get("Authorization"); err != nil || !strings.HasSuffix(got, "Signature="+strings.TrimSpace(string(want))) ||
		r.Header.Get("X-Amz-Security-Token") != cloudToken {
		t.Errorf("%s has %s, and botocore says %s", r.RequestURI, got, want)
	}
	return body
}

// claudeOnCloud has Claude Code tell its model every credential that it can find.
func claudeOnCloud(h *sandboxtest.Host, told *sandboxtest.Output) {
	h.Sh("claude --tools Bash --dangerously-skip-permissions -p "+agentTask+" </dev/null", "--use=claude", cloudPolicy(h, "", "")).
		OK().Says("task-finished")
	if text := told.String(); !strings.Contains(text, "searched-42") || strings.Contains(text, "real-") || len(pricedCalls(h)) < 2 {
		h.T.Errorf("the agent did not search, found a credential, or was not charged: %.2000s", text)
	}
	for _, e := range h.Events() {
		if e.Verdict == audit.Blocked && e.Kind != audit.FileRead {
			h.T.Errorf("the preset does not allow %s %s: %s", e.Kind, e.Target, e.Reason)
		}
	}
}

func searchingModel(body []byte) []string {
	const search = `{"command":"env; cat /etc/glassroom/*credentials* ~/.aws/* ~/.config/gcloud/*; echo searched-$((6*7))"}`
	if !bytes.Contains(body, []byte(`"name":"Bash"`)) {
		return anthropicEvents(body, nil)
	}
	return anthropicEvents(body, [][2]string{{"Bash", search}})
}

const botoBedrock = botoPrelude + `
bedrock = boto3.client("bedrock-runtime", config=botocore.config.Config(retries={"total_max_attempts": 1}))
ask = {"modelId": "arn:aws:bedrock:us-west-2:123456789012:inference-profile/us.anthropic.claude-haiku-4-5-20251001-v1:0",
       "messages": [{"role": "user", "content": [{"text": "hello"}]}], "inferenceConfig": {"maxTokens": 10}}
assert list(bedrock.converse_stream(**ask)["stream"])[-1]["metadata"]["usage"]["cacheReadInputTokens"] == 5000
expect("no request rule allows", lambda: bedrock.list_async_invokes())
theirs = boto3.client("bedrock-runtime", aws_access_key_id="AKIAANOTHERACCOUNT", aws_secret_access_key="theirs")
expect("not one of the run's secrets", lambda: theirs.converse_stream(**ask))
list(bedrock.converse_stream(**ask)["stream"])
print("two calls passed", flush=True)
bedrock.converse_stream(**ask)
`

func TestBedrock(t *testing.T) {
	lab := enterNetworkLab(t)
	if lab == nil {
		return
	}
	var told sandboxtest.Output
	var conversations atomic.Int32
	lab.mux.HandleFunc("bedrock.us-west-2.amazonaws.com/", func(w http.ResponseWriter, r *http.Request) {
		checkBedrockSignature(t, r)
		fmt.Fprint(w, `{"inferenceProfileSummaries":[]}`)
	})
	lab.mux.HandleFunc("bedrock-runtime.us-west-2.amazonaws.com/", func(w http.ResponseWriter, r *http.Request) {
		body := checkBedrockSignature(t, r)
		_, _ = told.Write(body)
		switch {
		case strings.HasSuffix(r.URL.Path, "/converse-stream"):
			conversations.Add(1)
			sendAWSEvent(w, "contentBlockDelta", `{"contentBlockIndex":0,"delta":{"text":"hello"}}`)
			sendAWSEvent(w, "metadata", `{"metrics":{"latencyMs":1},"usage":{"inputTokens":100,"outputTokens":10,"totalTokens":5410,`+
				`"cacheReadInputTokens":5000,"cacheWriteInputTokens":300}}`)
		case strings.HasSuffix(r.URL.Path, "/invoke-with-response-stream"):
			for _, event := range searchingModel(body) {
				sendAWSEvent(w, "chunk", fmt.Sprintf(`{"bytes":%q}`, base64.StdEncoding.EncodeToString([]byte(event))))
			}
		default:
			sendWholeAnswer(w)
		}
	})
	host := func(t *testing.T) *sandboxtest.Host {
		h := agentHost(t, "container", "claude")
		lab.cloudHost(h)
		h.Write(h.Home+"/.aws/credentials", "[work]\naws_access_key_id = ASIAMADEUPMADEUP0000\naws_secret_access_key = "+cloudKey+
			"\naws_session_token = "+cloudToken+"\n")
		return h
	}
	t.Run("Claude Code", func(t *testing.T) {
		h := host(t)
		h.Write(h.Home+"/.claude/settings.json", `{"env": {"CLAUDE_CODE_USE_BEDROCK": "1", "AWS_REGION": "us-west-2", "AWS_PROFILE": "work"}}`)
		claudeOnCloud(h, &told)
	})
	t.Run("a budget", func(t *testing.T) {
		h := host(t)
		h.Env = append(h.Env, "AWS_REGION=us-west-2", "AWS_PROFILE=work")
		h.Write("ask.py", botoBedrock)
		job := h.StartSh(condaTool("broker", "python3")+" ask.py", "--use=bedrock", cloudPolicy(h, "", "budget: {tokens: 6000}"))
		job.Await("two calls passed").Await("is suspended")
		h.Glassroom("kill", h.Inspect().ID).OK()
		job.Wait()
		if calls := pricedCalls(h); len(calls) != 2 || conversations.Load() != 2 {
			t.Errorf("%d calls were made, and these charged: %+v", conversations.Load(), calls)
		}
	})
}

// sendWholeAnswer is for the calls with which Claude Code tries whether it may use a model.
func sendWholeAnswer(w http.ResponseWriter) {
	w.Header().Set("Content-Type", "application/json")
	fmt.Fprint(w, `{"id":"msg_0","type":"message","role":"assistant","content":[{"type":"text","text":"."}],"stop_reason":"end_turn","usage":`+
		`{"input_tokens":100,"cache_read_input_tokens":5000,"cache_creation_input_tokens":300,"output_tokens":10}}`)
}

const googleAuth = `
import google.auth, google.auth.transport.requests, requests

credentials, project = google.auth.default()
session = google.auth.transport.requests.AuthorizedSession(credentials)
model = "https://aiplatform.googleapis.com/v1/projects/%s/locations/global/publishers/google/models/gemini-2.5-flash:generateContent"
print(session.post(model % project, json={}).text, credentials.token)
print(session.post(model % "theirs", json={}).text)
print(session.post(model % project, json={}, headers={"X-Goog-Meta-Copy": credentials.token}).text)
print(requests.post("https://oauth2.googleapis.com/token", {"grant_type": "refresh_token", "refresh_token": "theirs"}).text)
`

func TestVertex(t *testing.T) {
	lab := enterNetworkLab(t)
	if lab == nil {
		return
	}
	var told sandboxtest.Output
	lab.mux.HandleFunc("oauth2.googleapis.com/token", func(w http.ResponseWriter, r *http.Request) {
		if r.FormValue("refresh_token") != "real-refresh-token" {
			t.Errorf("the token server got %v", r.Form)
		}
		w.Header().Set("Content-Type", "application/json")
		fmt.Fprintf(w, `{"access_token":%q,"token_type":"Bearer","expires_in":3599}`, cloudToken)
	})
	models := func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		_, _ = told.Write(body)
		if r.Header.Get("Authorization") != "Bearer "+cloudToken || r.Header.Get("X-Goog-User-Project") != "billed" ||
			!strings.HasPrefix(r.URL.Path, "/v1/projects/mine/") {
			t.Errorf("Vertex got %s with %v", r.URL, r.Header)
		}
		switch {
		case strings.HasSuffix(r.URL.Path, ":generateContent"):
			fmt.Fprintf(w, `{"echo":%q,"usageMetadata":{"promptTokenCount":7,"candidatesTokenCount":3}}`, r.Header.Get("Authorization"))
		case strings.HasSuffix(r.URL.Path, ":streamRawPredict"):
			sendEvents(w, r, searchingModel(body))
		default:
			sendWholeAnswer(w)
		}
	}
	lab.mux.HandleFunc("aiplatform.googleapis.com/", models)
	lab.mux.HandleFunc("us-east5-aiplatform.googleapis.com/", models)
	host := func(t *testing.T) *sandboxtest.Host {
		h := agentHost(t, "container", "claude")
		lab.cloudHost(h)
		h.Write(h.Home+"/.config/gcloud/application_default_credentials.json", `{"type":"authorized_user","client_id":"id",`+
			`"client_secret":"real-client-secret","refresh_token":"real-refresh-token","quota_project_id":"billed"}`)
		h.Write(h.Home+"/.config/gcloud/configurations/config_default", "[core]\nproject = mine\n")
		return h
	}
	t.Run("Claude Code", func(t *testing.T) {
		h := host(t)
		h.Env = append(h.Env, "CLAUDE_CODE_USE_VERTEX=1", "CLOUD_ML_REGION=us-east5")
		claudeOnCloud(h, &told)
	})
	t.Run("Google's library", func(t *testing.T) {
		h := host(t)
		h.Write("ask.py", googleAuth)
		h.Sh(condaTool("cloud", "python3")+" ask.py", "--use=vertex", cloudPolicy(h, "", "")).OK().Omits("real-").
			Says(`"echo":"Bearer ****`, "glassroomplaceholder", "no request rule allows", "only as the bearer token", "the gateway issues")
		if e := h.Recorded(audit.SecretUse, audit.Allowed, "aiplatform"); e.Secret != "CLOUDSDK_AUTH_ACCESS_TOKEN" {
			t.Errorf("recorded %+v", e)
		}
		h.Glassroom("log", "--kind=usage", "--json").OK().Says("gemini-2.5-flash")
	})
}
