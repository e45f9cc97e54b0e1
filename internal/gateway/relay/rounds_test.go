package relay

import (
	"context"
	"fmt"
	"io"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/glassroom-sandbox/glassroom/policy"
)

// betweenSDKs joins the official client to the official server through a relay.
func betweenSDKs(t *testing.T, p *policy.Policy, server *mcp.Server, client *mcp.Client) *mcp.ClientSession {
	r, err := New(p)
	if err != nil {
		t.Fatal(err)
	}
	wire := func() (*mcp.IOTransport, Stream) {
		said, out := io.Pipe()
		in, told := io.Pipe()
		t.Cleanup(func() { _, _ = out.Close(), told.Close() })
		return &mcp.IOTransport{Reader: in, Writer: out}, Stream{said, told}
	}
	clientEnd, toClient := wire()
	serverEnd, toServer := wire()
	go func() { _ = r.Run(t.Context(), Guards{Events: &talk{}}, toClient, toServer) }()
	go func() { _ = server.Run(t.Context(), serverEnd) }()
	session, err := client.Connect(t.Context(), clientEnd, nil)
	if err != nil {
		t.Fatal(err)
	}
	return session
}

//nolint:staticcheck // roots are deprecated, and still in use
func TestACallOfSeveralRoundsBetweenTheSDKs(t *testing.T) {
	state := "ghp_" + strings.Repeat("a1B2", 9) // which scrub_output would mask
	server, busy := mcp.NewServer(&mcp.Implementation{Name: "server"}, nil), true
	tool := &mcp.Tool{Name: "work", InputSchema: map[string]string{"type": "object"}}
	server.AddTool(tool, func(_ context.Context, req *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
		switch offered := req.ClientCapabilities(); {
		case offered.Elicitation != nil:
			return &mcp.CallToolResult{InputRequests: mcp.InputRequestMap{"sure": &mcp.ElicitParams{Message: "sure?"}}}, nil
		case busy:
			busy = false
			return &mcp.CallToolResult{InputRequests: mcp.InputRequestMap{}}, nil
		case req.Params.RequestState == "":
			return &mcp.CallToolResult{RequestState: state}, nil
		case req.Params.RequestState == state:
			return &mcp.CallToolResult{RequestState: "last", InputRequests: mcp.InputRequestMap{"where": &mcp.ListRootsParams{}}}, nil
		}
		roots, ok := req.Params.InputResponses["where"].(*mcp.ListRootsResult)
		if !ok {
			return nil, fmt.Errorf("no roots in %+v", req.Params)
		}
		return &mcp.CallToolResult{Content: []mcp.Content{&mcp.TextContent{Text: roots.Roots[0].URI}}}, nil
	})
	client := mcp.NewClient(&mcp.Implementation{Name: "client"}, &mcp.ClientOptions{
		ElicitationHandler: func(context.Context, *mcp.ElicitRequest) (*mcp.ElicitResult, error) {
			t.Error("the user was asked")
			return &mcp.ElicitResult{Action: "decline"}, nil
		},
	})
	client.AddRoots(&mcp.Root{URI: "file:///project"})
	p := policy.Default(policy.Standard)
	p.Tools.Rate, p.Guard.ScrubOutput = policy.Rate{Count: 1, Per: time.Hour}, true
	session := betweenSDKs(t, p, server, client)
	for _, want := range []string{"file:///project", "rate of 1/h"} {
		result, err := session.CallTool(t.Context(), &mcp.CallToolParams{Name: "work"})
		if err != nil {
			t.Fatal(err)
		}
		if got := result.Content[0].(*mcp.TextContent).Text; !strings.Contains(got, want) {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestARoundAdmitsNoOtherCall(t *testing.T) { synctest.Test(t, testARoundAdmitsNoOtherCall) }

func testARoundAdmitsNoOtherCall(t *testing.T) {
	k := begin(t, func(p *policy.Policy) {
		p.Tools.Rate, p.Limits.CommandTime = policy.Rate{Count: 1, Per: time.Hour}, policy.Duration(10*time.Second)
	})
	again := func(id int, name, arguments, state string) {
		k.client.says(`{"id":%d,"method":"tools/call","params":{"name":%q,"arguments":%s,"requestState":%q}}`, id, name, arguments, state)
	}
	k.call(1, "pay", `{"n":9007199254740992,"to":"a"}`)
	k.server.hears("pay")
	time.Sleep(7 * time.Second)
	k.server.says(`{"id":1,"result":{"resultType":"input_required","requestState":"s"}}`)
	k.client.hears(`"requestState":"s"`)
	for i, other := range [][3]string{
		{"pay", `{"n":9007199254740993,"to":"a"}`, "s"}, {"pay", `{"n":9007199254740992,"to":"a"}`, "t"},
		{"rob", `{"n":9007199254740992,"to":"a"}`, "s"},
	} {
		again(2+i, other[0], other[1], other[2])
		k.client.hears("rate of 1/h")
	}
	began := time.Now()
	again(5, "pay", `{"to": "\u0061", "n": 9007199254740992}`, "s")
	k.server.hears(`"id":5`, `"requestState":"s"`)
	if k.client.hears("time limit"); time.Since(began) != 3*time.Second {
		t.Errorf("the second round had %v", time.Since(began))
	}
	again(6, "pay", `{"n":9007199254740992,"to":"a"}`, "s")
	k.client.hears("rate of 1/h")
}

func TestWhatIsRefusedIsNotOffered(t *testing.T) {
	k := begin(t, allowing())
	k.client.says(`{"id":1,"method":"initialize","params":{"capabilities":{"roots":{},"sampling":{},"elicitation":{"url":{}},"tasks":{}}}}`)
	k.server.hears(`"params":{"capabilities":{"roots":{}}}`)
	k.server.says(`{"id":1,"result":{"capabilities":{"tools":{},"tasks":{},"extensions":{"io.modelcontextprotocol/tasks":{},"x/y":{}}}}}`)
	k.client.hears(`"result":{"capabilities":{"extensions":{"x/y":{}},"tools":{}}}`)
	k.client.says(`{"id":2,"method":"tools/list","params":{"_meta":{"io.modelcontextprotocol/clientCapabilities":{"sampling":{}}}}}`)
	k.server.hears(`clientCapabilities":{}`)
	k.server.says(`{"id":2,"result":{"tools":[{"name":"a","execution":{"taskSupport":"required"}},{"name":"b"}]}}`)
	k.client.hears(`{"tools":[{"name":"b"}]}`)
	k.client.says(`{"id":3,"method":"tasks/result"}`)
	k.client.hears("do not run as tasks")

	for i, answer := range []string{
		`"result":{"inputRequests":{"a":{"method":"roots/list"},"b":{"method":"elicitation/create"}}}`,
		`"result":{"inputRequests":{"a":{"method":"roots/list","Method":"sampling/createMessage"}}}`,
		`"result":{"inputRequests":{},"InputRequests":{"a":{"method":"elicitation/create"}}}`,
		`"error":{"code":-32042,"data":{"elicitations":[{"mode":"url"}]}}`,
	} {
		k.call(4+i, "any", "{}")
		k.server.hears("any")
		k.server.says(`{"id":%d,%s}`, 4+i, answer)
		k.client.hears("may not ask")
	}
}

func TestABadMessageLeavesNobodyWaiting(t *testing.T) {
	k := begin(t, allowing())
	for id, c := range []struct{ result, want string }{
		{`{"text":"cut \ud83d"}`, "\"cut \uFFFD\""}, {"{\"text\":\"cut \xf0\"}", "\"cut \uFFFD\""}, {`{"a":1,"a":2}`, "answer is malformed"},
	} {
		if got := k.passes(id, "read", "{}", c.result); !strings.Contains(got, c.want) {
			t.Errorf("for %s the client got %s", c.result, got)
		}
	}
	k.call(7, "read", `{"a":"\ud83d"}`)
	k.client.hears(`"id":7,`, "not one JSON-RPC message")
}
