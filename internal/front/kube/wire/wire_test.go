package wire

import (
	"bytes"
	"crypto/ed25519"
	"errors"
	"net"
	"strings"
	"testing"

	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/refusal"
)

func keyOf(name string) ed25519.PrivateKey {
	return ed25519.NewKeyFromSeed([]byte(strings.Repeat(name, 32)[:32]))
}

// tapped keeps what it writes.
type tapped struct {
	net.Conn
	wire *bytes.Buffer
}

func (c tapped) Write(p []byte) (int, error) {
	c.wire.Write(p)
	return c.Conn.Write(p)
}

func TestEachEndAcceptsOneKey(t *testing.T) {
	public := func(name string) ed25519.PublicKey { return keyOf(name).Public().(ed25519.PublicKey) }
	for _, c := range []struct{ front, pod, refuses string }{
		{"front", "pod", ""}, {"another pod", "pod", "pod"}, {"front", "another pod", "front"},
	} {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			t.Fatal(err)
		}
		defer listener.Close()
		var heard Request
		served := make(chan error, 1)
		go func() {
			served <- func() error {
				conn, err := listener.Accept()
				if err != nil {
					return err
				}
				session, err := Server(t.Context(), conn, keyOf(c.pod), public("front"))
				if err != nil {
					return err
				}
				defer session.Close()
				stream, err := session.Accept()
				if err == nil {
					heard, err = Read[Request](stream)
				}
				return err
			}()
		}()
		conn, err := net.Dial("tcp", listener.Addr().String())
		if err != nil {
			t.Fatal(err)
		}
		tap := tapped{conn, new(bytes.Buffer)}
		session, frontErr := Client(t.Context(), tap, keyOf(c.front), public("pod"))
		if frontErr == nil {
			if stream, err := session.Open(); err == nil {
				_ = Write(stream, Request{Reason: "in confidence"}) // what the pod heard tells
			}
		}
		errs := map[string]error{"pod": <-served, "front": frontErr}
		if session != nil {
			session.Close()
		}
		switch refusal := errs[c.refuses]; {
		case c.refuses == "" && (heard.Reason != "in confidence" || strings.Contains(tap.wire.String(), "confidence")):
			t.Errorf("the right keys: the pod heard %+v, or it was sent in the clear: %v", heard, errs)
		case c.refuses != "" && (refusal == nil || !strings.Contains(refusal.Error(), "another key") || heard.Reason != ""):
			t.Errorf("%+v: the pod heard %+v: %v", c, heard, errs)
		}
	}
}

func FuzzReply(f *testing.F) {
	for _, reply := range []Reply{{Refusal: &refusal.Error{Code: 200}}, {Refusal: &refusal.Error{Code: 403}},
		{Failure: strings.Repeat("x", 9000)}} {
		var data bytes.Buffer
		if err := Write(&data, reply); err != nil {
			f.Fatal(err)
		}
		f.Add(data.Bytes())
	}
	f.Add([]byte("\xff\xff\xff\xff{}"))
	f.Fuzz(func(t *testing.T, data []byte) {
		reply, err := Read[Reply](bytes.NewReader(data))
		if err != nil || reply.Err() == nil {
			return
		}
		if refused, ok := errors.AsType[*refusal.Error](reply.Err()); ok && refused.Code/100 != 4 && refused.Code/100 != 5 ||
			len(reply.Err().Error()) > 8100 {
			t.Errorf("a pod can answer a client with %.100v", reply.Err())
		}
	})
}

func TestPolicyOfAPod(t *testing.T) {
	for text, refused := range map[string]string{
		"filesystem: {read: [/data, /glassroom-data]}": "",
		"use: [github]":                          "",
		"filesystem: {read: [/glassroom/setup]}": "filesystem.read[0]",
		"filesystem: {read: [/]}":                "filesystem.read[0]",
		"filesystem: {write: [/data, ../berth]}": "filesystem.write[1]",
		"isolation: container":                   "needs gvisor",
		"image: debian:12":                       "its pod's image",
		"workspace: {path: /srv}":                "no project folder",
		"use: [docker]":                          "not supported on Kubernetes",
		"docker: {engine: true}":                 "not supported on Kubernetes",
		"home: mine":                             "named home",
		"network: {publish: [80]}":               "network.publish",
	} {
		_, err := ParsePolicy([]byte("version: 1\n"+text), "policy.yaml")
		if (err == nil) != (refused == "") || err != nil && !strings.Contains(err.Error(), refused) {
			t.Errorf("%s: got %v, want %q", text, err, refused)
		}
	}
}
