//go:build integration

package e2e

import (
	"bytes"
	"compress/gzip"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/glassroom-sandbox/glassroom/audit"
	"github.com/glassroom-sandbox/glassroom/internal/testkit/sandboxtest"
)

// These tests run in the network lab, where the clouds' own names lead to the test's servers and no packet can leave.

// cloudHost is a user whose own tools trust the lab's servers, and never ask a metadata service.
func (l *networkLab) cloudHost(h *sandboxtest.Host) {
	h.Binary = l.binary
	h.Env = append(h.Env, "SSL_CERT_FILE="+h.Write(h.Dir+"/origin.pem", h.Read(l.origin.RootFile)),
		"AWS_EC2_METADATA_DISABLED=true", "GCE_METADATA_HOST=127.0.0.1")
}

// cloudPolicy adds what the lab needs to a policy's allow rules and other keys.
func cloudPolicy(h *sandboxtest.Host, allow, keys string) string {
	return h.Policy(fmt.Sprintf("network: {ca: %s/origin.pem, allow: [%s]}\n%s", h.Dir, allow, keys))
}

// condaTool is a program of one of the lists in .ci/needs, such as the Python that has that list's libraries.
func condaTool(list, program string) string {
	return filepath.Join(os.Getenv("GLASSROOM_TOOLS"), "conda", list, "bin", program)
}

// startInLab starts a server that listens on an address of the lab's loopback.
func startInLab(t *testing.T, address string, env []string, program string, args ...string) {
	cmd := exec.CommandContext(t.Context(), program, args...)
	cmd.Env = append(env, "PATH="+os.Getenv("PATH"), "HOME="+t.TempDir(), "AWS_EC2_METADATA_DISABLED=true")
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = cmd.Wait() })
	if !sandboxtest.Eventually(func() bool { conn, err := net.Dial("tcp", address); return err == nil && conn.Close() == nil }) {
		t.Fatalf("%s does not listen", program)
	}
}

// moto stands for AWS. It checks every signature, once it has a user, a role and two buckets.
type moto struct{ keyID, key string }

const motoAddress = "127.0.0.1:5000"

func startMoto(t *testing.T, lab *networkLab) moto {
	startInLab(t, motoAddress, nil, condaTool("broker", "moto_server"), "-H", "127.0.0.1", "-p", "5000")
	send := func(method, service, path, body string) string {
		req, _ := http.NewRequest(method, "http://"+motoAddress+path, strings.NewReader(body))
		req.Header.Set("Authorization", "AWS4-HMAC-SHA256 Credential=x/20270101/us-east-1/"+service+"/aws4_request, Signature=x")
		if service == "iam" {
			req.Header.Set("Content-Type", "application/x-www-form-urlencoded")
		}
		resp, err := http.DefaultClient.Do(req)
		if err != nil {
			t.Fatal(err)
		}
		defer resp.Body.Close()
		reply, _ := io.ReadAll(resp.Body)
		if resp.StatusCode != http.StatusOK {
			t.Fatalf("moto answered %s %s with %s", path, body, reply)
		}
		return string(reply)
	}
	iam := func(form string) string { return send("POST", "iam", "/", "Version=2010-05-08&Action="+form) }
	everything := url.QueryEscape(`{"Version":"2012-10-17","Statement":[{"Effect":"Allow","Action":"*","Resource":"*"}]}`)
	anyone := url.QueryEscape(`{"Version":"2012-10-17","Statement":[{"Effect":"Allow","Action":"sts:AssumeRole",` +
		`"Principal":{"AWS":"arn:aws:iam::123456789012:user/me"}}]}`)
	iam("CreateUser&UserName=me")
	iam("PutUserPolicy&UserName=me&PolicyName=all&PolicyDocument=" + everything)
	iam("CreateRole&RoleName=agent&AssumeRolePolicyDocument=" + anyone)
	iam("PutRolePolicy&RoleName=agent&PolicyName=all&PolicyDocument=" + everything)
	keys := regexp.MustCompile(`(?s)<AccessKeyId>(.*?)<.*<SecretAccessKey>(.*?)<`).FindStringSubmatch(iam("CreateAccessKey&UserName=me"))
	for _, bucket := range []string{"/mine", "/other"} {
		send("PUT", "s3", bucket, "")
		send("PUT", "s3", bucket+"/hello", "greetings")
	}
	send("POST", "none", "/moto-api/reset-auth", "0")

	proxy := &httputil.ReverseProxy{Rewrite: func(r *httputil.ProxyRequest) { r.Out.URL.Scheme, r.Out.URL.Host = "http", motoAddress }}
	for _, host := range []string{"sts", "iam", "dynamodb", "s3", "mine.s3", "other.s3"} {
		lab.mux.Handle(host+".us-east-1.amazonaws.com/", proxy)
		lab.mux.Handle(host+".amazonaws.com/", proxy)
	}
	return moto{keys[1], keys[2]}
}

// logIn gives the host a profile that assumes a role, and so has short-lived credentials.
func (m moto) logIn(h *sandboxtest.Host) {
	h.Write(h.Home+"/.aws/credentials", fmt.Sprintf("[me]\naws_access_key_id = %s\naws_secret_access_key = %s\n", m.keyID, m.key))
	h.Write(h.Home+"/.aws/config", "[profile work]\nregion = us-east-1\nsource_profile = me\nrole_arn = arn:aws:iam::123456789012:role/agent\n")
	h.Env = append(h.Env, "AWS_PROFILE=work")
}

const botoPrelude = `
import boto3, botocore.config, botocore.exceptions, gzip, io, os, urllib.error, urllib.request
from collections.abc import Callable

def refusal(call: Callable[[], object]) -> str:
    try:
        return f"passed: {call()}"
    except botocore.exceptions.ClientError as e:
        return str(e.response)
    except urllib.error.HTTPError as e:
        return e.read().decode()

def expect(text: str, call: Callable[[], object]) -> None:
    said = refusal(call)
    assert text in said, said
`

const botoS3 = botoPrelude + `
s3, data = boto3.client("s3"), os.urandom(300_000)
clients = {
    "trailer": s3,
    "hashed": boto3.client("s3", config=botocore.config.Config(request_checksum_calculation="when_required", s3={"payload_signing_enabled": True})),
    "unsigned": boto3.client("s3", config=botocore.config.Config(request_checksum_calculation="when_required", s3={"payload_signing_enabled": False})),
}
for name, client in clients.items():
    client.put_object(Bucket="mine", Key=name, Body=io.BytesIO(data), Metadata={"note": "two  spaces"})
    assert client.get_object(Bucket="mine", Key=name)["Body"].read() == data
assert len(s3.list_objects_v2(Bucket="mine", Prefix="hel")["Contents"]) == 1
packed = gzip.compress(b"text " * 1000)
s3.put_object(Bucket="mine", Key="packed", Body=packed, ContentEncoding="gzip", ChecksumAlgorithm="SHA256")
assert s3.get_object(Bucket="mine", Key="packed")["Body"].read() == packed

v4 = boto3.client("s3", config=botocore.config.Config(signature_version="s3v4"))
for client in [s3, v4]:
    link = client.generate_presigned_url("get_object", {"Bucket": "mine", "Key": "hello"})
    assert urllib.request.urlopen(link).read() == b"greetings"
link = v4.generate_presigned_url("put_object", {"Bucket": "mine", "Key": "linked", "ContentType": "text/plain"})
urllib.request.urlopen(urllib.request.Request(link, b"by a link", {"Content-Type": "text/plain"}, method="PUT"))
assert s3.get_object(Bucket="mine", Key="linked")["Body"].read() == b"by a link"
expect("has expired", lambda: urllib.request.urlopen(s3.generate_presigned_url("get_object", {"Bucket": "mine", "Key": "hello"}, -1)))

print(boto3.Session(profile_name="work").client("s3").get_object(Bucket="mine", Key="hello")["Body"].read(), os.environ)
`

const botoOthers = botoPrelude + `
sts = boto3.client("sts")
assert "assumed-role/agent" in sts.get_caller_identity()["Arn"]
assert boto3.client("dynamodb").list_tables()["TableNames"] == []
expect("only GetCallerIdentity", sts.get_session_token)
expect("only GetCallerIdentity", lambda: sts.assume_role(RoleArn="arn:aws:iam::123456789012:role/agent", RoleSessionName="inside"))
expect("signs only for dynamodb, sts", lambda: boto3.client("iam").create_access_key(UserName="me"))
expect("signs only for dynamodb, sts", lambda: boto3.client("s3").list_buckets())
expect("not that service's", boto3.client("dynamodb", endpoint_url="https://mine.us-east-1.elb.amazonaws.com").list_tables)
expect("only over TLS", boto3.client("dynamodb", use_ssl=False).list_tables)
`

func TestAWSCredentialsStayOutside(t *testing.T) {
	lab := enterNetworkLab(t)
	if lab == nil {
		return
	}
	aws, python := startMoto(t, lab), condaTool("broker", "python3")
	// host returns what AWS has got since.
	host := func(h *sandboxtest.Host) (seen func() []*http.Request) {
		lab.cloudHost(h)
		aws.logIn(h)
		before := len(lab.origin.Seen())
		return func() []*http.Request { return lab.origin.Seen()[before:] }
	}
	withheld := func(h *sandboxtest.Host, seen []*http.Request, inside string) {
		record := h.Glassroom("log", "--json").OK().Stdout
		values := []string{aws.key}
		for _, r := range seen {
			if token := r.Header.Get("X-Amz-Security-Token"); token != "" {
				values = append(values, token, fmt.Sprintf("% x", token))
			}
		}
		if len(values) == 1 || slices.ContainsFunc(values, func(v string) bool { return strings.Contains(inside+record, v) }) {
			h.T.Errorf("no session token was sent, or a credential is in the record or in %s", inside)
		}
	}

	t.Run("a named bucket", func(t *testing.T) {
		h := sandboxtest.New(t, "gvisor", false)
		seen := host(h)
		h.Write("s3.py", botoS3)
		out := h.Sh(python+" s3.py; curl -s https://other.s3.us-east-1.amazonaws.com/hello; true",
			"--use=s3", cloudPolicy(h, "mine.s3.us-east-1.amazonaws.com, mine.s3.amazonaws.com", "")).OK().Says("b'greetings'")
		withheld(h, seen(), out.Stdout)
		out.Omits("credentials are not shared")
		h.Recorded(audit.SecretUse, audit.Allowed, "mine.s3")
		for _, kind := range []string{"STREAMING-UNSIGNED-PAYLOAD-TRAILER", "UNSIGNED-PAYLOAD"} {
			if !slices.ContainsFunc(seen(), func(r *http.Request) bool {
				return r.Method == http.MethodPut && r.Header.Get("X-Amz-Content-Sha256") == kind
			}) {
				t.Errorf("no upload was a %s", kind)
			}
		}
		for _, r := range seen() {
			if strings.HasPrefix(r.Host, "other") || strings.Contains(r.RequestURI, "Signature") {
				t.Errorf("AWS got %s%s", r.Host, r.RequestURI)
			}
		}
	})

	t.Run("any bucket is read, and errors quote no credential", func(t *testing.T) {
		lab.mux.HandleFunc("quoting.s3.us-east-1.amazonaws.com/", func(w http.ResponseWriter, r *http.Request) {
			quoted := r.Header.Get("Authorization") + "\nx-amz-security-token:" + r.Header.Get("X-Amz-Security-Token")
			var packed bytes.Buffer
			z := gzip.NewWriter(&packed)
			fmt.Fprintf(z, "<Error><CanonicalRequest>%s</CanonicalRequest><CanonicalRequestBytes>% [1]x</CanonicalRequestBytes></Error>", quoted)
			z.Close()
			w.Header().Set("Content-Encoding", "gzip")
			w.WriteHeader(http.StatusForbidden)
			_, _ = w.Write(packed.Bytes())
		})
		sandboxtest.EachUser(t, "container", func(h *sandboxtest.Host) {
			seen := host(h)
			out := h.Sh(`s3() { curl -s --compressed --aws-sigv4 aws:amz:us-east-1:s3 -u "$AWS_ACCESS_KEY_ID:$AWS_SECRET_ACCESS_KEY" "$@"; }
				s3 https://other.s3.us-east-1.amazonaws.com/hello
				s3 -X DELETE https://other.s3.us-east-1.amazonaws.com/hello
				s3 https://quoting.s3.us-east-1.amazonaws.com/; env; cat ~/.aws/* /etc/glassroom/aws*; true`, "--use=s3", cloudPolicy(h, "", ""))
			out.OK().Says("greetings", "<Message>Glassroom refused DELETE", "Credential=********************/", "Signature=****", "token:****")
			withheld(h, seen(), out.Stdout)
		})
	})

	t.Run("only the named services", func(t *testing.T) {
		h := sandboxtest.New(t, "container", false)
		seen := host(h)
		h.Write("others.py", botoOthers)
		h.Sh(python+" others.py", cloudPolicy(h, `"*.amazonaws.com"`, `env: {AWS_DEFAULT_REGION: us-east-1, AWS_EC2_METADATA_DISABLED: "true"}
secrets: {AWS_ACCESS_KEY_ID: {from: "login:aws#work", services: [dynamodb, sts], hosts: ["*.amazonaws.com"]}}`)).OK()
		if len(seen()) != 3 { // the host's AssumeRole, and the two that may pass
			t.Errorf("AWS got %d requests", len(seen()))
		}
		h.Glassroom("why").OK().Says("Add s3 to secrets.AWS_ACCESS_KEY_ID.services")
	})

	t.Run("the aws command, with the right key and a wrong one", func(t *testing.T) {
		h := sandboxtest.New(t, "container", false)
		host(h)
		h.Sh(condaTool("cloud", "aws")+" s3 cp s3://mine/hello -", "--use=s3", cloudPolicy(h, "", "")).OK().Prints("greetings")
		h.Env = append(h.Env, "AWS_PROFILE=", "AWS_ACCESS_KEY_ID="+aws.keyID, "AWS_SECRET_ACCESS_KEY=not"+aws.key)
		h.Sh(condaTool("cloud", "aws")+" s3 ls s3://mine", "--use=s3", cloudPolicy(h, "", "")).Says("SignatureDoesNotMatch").Omits("hello")
	})

	const signed = `curl -s --aws-sigv4 aws:amz:us-east-1:s3 -u "$AWS_ACCESS_KEY_ID:x" https://mine.s3.us-east-1.amazonaws.com`
	t.Run("approvals come first", func(t *testing.T) {
		h := sandboxtest.New(t, "container", false)
		seen := host(h)
		policy := cloudPolicy(h, "{host: mine.s3.us-east-1.amazonaws.com, requests: [{method: GET}, {method: DELETE, approve: true}]}",
			"approvals: {timeout: 50ms}")
		h.Sh(signed+"/hello -X DELETE; "+signed+"/hello", "--use=s3", policy).OK().Says("Glassroom refused DELETE", "greetings")
		if slices.ContainsFunc(seen(), func(r *http.Request) bool { return r.Method == http.MethodDelete }) {
			t.Error("AWS got the request that nobody approved")
		}
	})

	t.Run("bodies that cannot be signed", func(t *testing.T) {
		h := sandboxtest.New(t, "container", false)
		host(h)
		h.Sh(`put() { key=$1; shift; curl -s -X PUT --data-binary @- "$@" https://mine.s3.us-east-1.amazonaws.com/$key -H "Content-Type: text/plain" \
				-H "Authorization: AWS4-HMAC-SHA256 Credential=$AWS_ACCESS_KEY_ID/20270101/us-east-1/s3/aws4_request"; }
			echo no chunks | put bad -H 'X-Amz-Content-Sha256: STREAMING-AWS4-HMAC-SHA256-PAYLOAD'
			head -c 33M /dev/zero | put large
			echo hashed-$((6*7)) | put small; `+signed+"/small", "--use=s3", cloudPolicy(h, "mine.s3.us-east-1.amazonaws.com", "")).
			OK().Says("not well-formed aws-chunked", "over the 32 MiB", "hashed-42")
	})

	t.Run("serve", func(t *testing.T) {
		h := sandboxtest.New(t, "gvisor", false)
		host(h)
		if out := serve(h, "--use=s3", cloudPolicy(h, "", "")).Create("").Sh(signed + "/hello"); out != "greetings" {
			t.Error(out)
		}
	})
}

const botoOddKeys = botoPrelude + `
s3 = boto3.client("s3", config=botocore.config.Config(signature_version="s3v4"))
for key in ["a b/c", "naïve ☃", "100% sure?#", "a+b=c&d;e", "~(x)*'!", "%2F", "[a]{b}|^:@,$"]:
    s3.put_object(Bucket="mine", Key=key, Body=key.encode(), Metadata={"note": "two  spaces"})
    assert s3.get_object(Bucket="mine", Key=key)["Body"].read() == key.encode()
    assert key in [o["Key"] for o in s3.list_objects_v2(Bucket="mine", Prefix=key)["Contents"]]
    link = s3.generate_presigned_url("get_object", {"Bucket": "mine", "Key": key, "ResponseContentDisposition": 'inline; filename="a b"'})
    assert urllib.request.urlopen(link).read() == key.encode()
`

// moto does not check the signatures of chunks, and refuses any for a key with odd characters. MinIO checks
// both, and its client signs chunks where there is no TLS.
func TestSignedChunksAndOddKeys(t *testing.T) {
	lab := enterNetworkLab(t)
	if lab == nil {
		return
	}
	h := sandboxtest.New(t, "container", false)
	lab.cloudHost(h)
	const keyID, key = "made-up-key-id", "made-up-secret-key-0123456789"
	startInLab(t, "127.0.0.1:9000", []string{"MINIO_ROOT_USER=" + keyID, "MINIO_ROOT_PASSWORD=" + key, "MINIO_UPDATE=off", "MINIO_BROWSER=off"},
		condaTool("cloud", "minio"), "server", "--address", "127.0.0.1:9000", t.TempDir())
	kinds := make(chan string, 100)
	lab.mux.Handle("minio.test/", &httputil.ReverseProxy{Rewrite: func(r *httputil.ProxyRequest) {
		if r.Out.URL.Scheme, r.Out.URL.Host = "http", "127.0.0.1:9000"; r.In.Method == http.MethodPut {
			kinds <- r.In.Header.Get("X-Amz-Content-Sha256")
			kinds <- r.In.Header.Get("Expect")
		}
	}})
	h.Env = append(h.Env, "AWS_ACCESS_KEY_ID="+keyID, "AWS_SECRET_ACCESS_KEY="+key, "AWS_ENDPOINT_URL=http://minio.test")
	h.Write("odd.py", botoOddKeys)
	h.Sh(`set -e; cd /tmp; export MC_HOST_s="http://$AWS_ACCESS_KEY_ID:$AWS_SECRET_ACCESS_KEY@minio.test"
		head -c 1000000 /dev/urandom >data
		mc ready s; mc mb s/mine
		mc cp data 's/mine/a b+c=ü%'; mc cat 's/mine/a b+c=ü%' | cmp - data
		mc cp --checksum CRC32C data s/mine/summed; mc cat s/mine/summed | cmp - data
		`+condaTool("broker", "python3")+" "+h.Path("odd.py"),
		"--use=s3", "--allow=minio.test").OK()
	var sent []string
	for len(kinds) > 0 {
		sent = append(sent, <-kinds)
	}
	for _, want := range []string{"STREAMING-AWS4-HMAC-SHA256-PAYLOAD", "STREAMING-UNSIGNED-PAYLOAD-TRAILER", "100-continue"} {
		if !slices.Contains(sent, want) {
			t.Errorf("the uploads were %q, and none had %s", sent, want)
		}
	}
}
