package proxy

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"strings"

	"github.com/glassroom-sandbox/glassroom/internal/gateway/upstream"
	"github.com/glassroom-sandbox/glassroom/policy"
)

// maxID is the longest learned value that a request can use.
const maxID = 512

// judgeGraphQL reads the whole request, so that no part of a refused one is sent.
func (x *exchange) judgeGraphQL() error {
	rules := x.decision.GraphQL
	if rules == nil {
		return nil
	}
	body, err := x.readToMemory(x.out.Body, policy.MaxGraphQL)
	if err != nil {
		return err
	}
	server := upstream.HostPort(x.route)
	select {
	case x.checking <- struct{}{}:
	case <-x.ctx.Done():
		return x.ctx.Err()
	}
	ops := rules.Check(body, func(name, value string) bool {
		return len(value) <= maxID && x.learned.has(server, name, value)
	})
	<-x.checking
	if !ops.Allowed() {
		refusal := deny(ops.Rule, ops.Reason)
		if ops.Detail != "" {
			refusal.sentence = fmt.Sprintf("%s: %.400s", ops.Reason, ops.Detail)
		}
		return refusal
	}
	if err := readsAsJSON(x.out.Header, body); err != nil {
		return deny(ops.Rule, "GraphQL: "+err.Error())
	}
	x.event.Op = strings.Join(ops.Fields, " ")
	if ops.Learn != nil {
		x.learn = func(reply []byte) {
			ops.Learn(reply, func(name, value string) { x.learned.add(server, name, value) })
		}
	}
	if len(body) > 0 {
		x.out.Body, x.out.ContentLength = io.NopCloser(bytes.NewReader(body)), int64(len(body))
	}
	return nil
}

// graphQLError puts a sentence where GraphQL clients look for one.
func graphQLError(sentence string) []byte {
	type message struct {
		Message string `json:"message"`
	}
	reply, _ := json.Marshal(struct {
		Errors []message `json:"errors"`
	}{[]message{{sentence}}})
	return reply
}
