// Command scripted-model stands in for a model, so that the example agents run
// offline. It answers Anthropic's Messages API on loopback: it makes a fixed list
// of calls to the tool that it is offered, then repeats the last call's result.
package main

import (
	"encoding/json"
	"flag"
	"fmt"
	"log"
	"net"
	"net/http"
)

// scripts has the code to run, by the name of the tool.
var scripts = map[string][]string{
	"run_python": {
		"import csv\nrows = list(csv.DictReader(open('sales.csv')))\nrows[0]",
		"sum(int(row['total']) for row in rows)", // a mistake, which the traceback shows
		"sum(int(row['amount']) for row in rows)",
	},
	"run_shell": {
		"head -n 2 sales.csv",
		"total=0; for n in $(tail -n +2 sales.csv | cut -d, -f2); do total=$((total + n)); done; echo $total > total.txt",
		"cat total.txt",
	},
}

type block struct {
	Type    string            `json:"type"`
	Text    string            `json:"text,omitempty"`
	ID      string            `json:"id,omitempty"`
	Name    string            `json:"name,omitempty"`
	Input   map[string]string `json:"input,omitempty"`
	Content string            `json:"content,omitempty"`
}

type message struct {
	Role       string  `json:"role"`
	Content    []block `json:"content"`
	StopReason string  `json:"stop_reason,omitempty"`
}

func answer(w http.ResponseWriter, r *http.Request) {
	var request struct {
		Tools    []struct{ Name string }
		Messages []message
	}
	err := json.NewDecoder(http.MaxBytesReader(w, r.Body, 1<<20)).Decode(&request)
	if err != nil || len(request.Tools) != 1 || scripts[request.Tools[0].Name] == nil {
		http.Error(w, "send messages made of blocks, and one tool: run_python or run_shell", http.StatusBadRequest)
		return
	}
	var results []string
	for _, m := range request.Messages {
		for _, b := range m.Content {
			if b.Type == "tool_result" {
				results = append(results, b.Content)
			}
		}
	}
	tool, step := request.Tools[0].Name, len(results)
	reply := message{Role: "assistant"}
	if script := scripts[tool]; step < len(script) {
		reply.StopReason = "tool_use"
		reply.Content = []block{{Type: "tool_use", ID: fmt.Sprint("call_", step), Name: tool,
			Input: map[string]string{"code": script[step]}}}
	} else {
		reply.StopReason = "end_turn"
		reply.Content = []block{{Type: "text", Text: "The total is " + results[step-1]}}
	}
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(reply) // the agent has left
}

func main() {
	port := flag.Int("port", 8089, "the port on loopback; 0 takes any free one")
	flag.Parse()
	listener, err := net.Listen("tcp", fmt.Sprint("127.0.0.1:", *port))
	if err != nil {
		log.Fatal(err)
	}
	fmt.Printf("export MODEL_URL=http://%s\n", listener.Addr())
	http.HandleFunc("POST /v1/messages", answer)
	log.Fatal(http.Serve(listener, nil))
}
