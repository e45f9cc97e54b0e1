package kubetest

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
)

// Client speaks enough of E2B's API to one front, or to their Service. It never retries.
type Client struct{ URL, Key string }

// NewKey makes an API key with the flags of `glassroom-kube key create`.
func (c *Cluster) NewKey(name string, flags ...string) (string, error) {
	return run("", c.Program("glassroom-kube"), append([]string{"key", "create", name}, flags...)...)
}

// Refusal is an answer whose status is not one of success.
type Refusal struct {
	Status int
	Body   string
}

func (r *Refusal) Error() string { return fmt.Sprintf("%d %s", r.Status, r.Body) }

// Call makes a request with the key, and with further headers as names and values in turn.
func (c Client) Call(method, path, body string, headers ...string) (string, error) {
	req, err := http.NewRequest(method, c.URL+path, strings.NewReader(body))
	if err != nil {
		return "", err
	}
	for headers = append(headers, "X-Api-Key", c.Key); len(headers) > 0; headers = headers[2:] {
		req.Header.Set(headers[0], headers[1])
	}
	resp, err := (&http.Client{Timeout: Patience}).Do(req)
	if err != nil {
		return "", err
	}
	defer resp.Body.Close()
	answer := new(strings.Builder)
	if _, err = io.Copy(answer, resp.Body); resp.StatusCode >= 300 {
		err = &Refusal{resp.StatusCode, answer.String()}
	}
	return answer.String(), err
}

// Sandbox is what a create answers.
type Sandbox struct{ SandboxID, EnvdAccessToken string }

// Path is the sandbox's route on the control plane.
func (s Sandbox) Path() string { return "/sandboxes/" + s.SandboxID }

// Create takes the body of the request.
func (c Client) Create(body string, headers ...string) (s Sandbox, err error) {
	answer, err := c.Call("POST", "/sandboxes", body, headers...)
	if err == nil {
		err = json.Unmarshal([]byte(answer), &s)
	}
	return s, err
}

// Sh runs a script as the SDKs do, and returns its output. It fails unless the script succeeds.
func (c Client) Sh(s Sandbox, script string) (string, error) {
	quoted, _ := json.Marshal(script) // a string always encodes
	start := `{"process":{"cmd":"/bin/bash","args":["-l","-c",` + string(quoted) + `]}}`
	answer, err := c.Call("POST", "/process.Process/Start", string(binary.BigEndian.AppendUint32([]byte{0}, uint32(len(start))))+start,
		"Content-Type", "application/connect+json", "E2b-Sandbox-Id", s.SandboxID, "X-Access-Token", s.EnvdAccessToken)
	var output []byte
	for frames := bytes.NewBufferString(answer); err == nil && frames.Len() >= 5; {
		var frame struct {
			Event struct {
				Data struct{ Stdout, Stderr []byte }
				End  *struct{ ExitCode int }
			}
			Error *struct{ Message string }
		}
		err = json.Unmarshal(frames.Next(int(binary.BigEndian.Uint32(frames.Next(5)[1:]))), &frame)
		output = append(append(output, frame.Event.Data.Stdout...), frame.Event.Data.Stderr...)
		if frame.Error != nil {
			return "", errors.New(frame.Error.Message)
		}
		if end := frame.Event.End; end != nil && end.ExitCode != 0 {
			return "", fmt.Errorf("%q exited %d: %s", script, end.ExitCode, output)
		} else if end != nil {
			return strings.TrimSpace(string(output)), nil
		}
	}
	return "", errors.Join(err, fmt.Errorf("%q did not end", script))
}

// PodOf returns fields of the pod that a sandbox runs in, as a JSONPath template of kubectl's gives them.
func (c *Cluster) PodOf(s Sandbox, fields string) (string, error) {
	berth, err := c.Kubectl("", "get", "jobs", "-l", "glassroom/sandbox="+s.SandboxID, "-o", "jsonpath={.items[0].metadata.labels.glassroom/berth}")
	if err != nil {
		return "", err
	}
	return c.Kubectl("", "get", "pods", "-l", "glassroom/berth="+berth, "-o", "jsonpath={range .items[*]}"+fields+"{end}")
}
