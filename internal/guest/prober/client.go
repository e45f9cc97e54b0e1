package prober

import (
	"bufio"
	"cmp"
	"encoding/json"
	"fmt"
	"io"
)

// Client drives a prober from outside, and takes its replies for hostile.
type Client struct {
	orders  *json.Encoder
	replies *bufio.Scanner
}

// NewClient returns a client of the prober that has these streams.
func NewClient(stdin io.Writer, stdout io.Reader) *Client {
	replies := bufio.NewScanner(stdout)
	replies.Buffer(nil, 2*maxOutput)
	return &Client{json.NewEncoder(stdin), replies}
}

// Do has the prober take steps. An error means that it did not say what came of them.
func (c *Client) Do(steps ...Step) (Reply, error) {
	if err := c.orders.Encode(steps); err != nil {
		return Reply{}, err
	}
	if !c.replies.Scan() {
		return Reply{}, cmp.Or(c.replies.Err(), io.ErrUnexpectedEOF)
	}
	var reply Reply
	if err := json.Unmarshal(c.replies.Bytes(), &reply); err != nil {
		return Reply{}, fmt.Errorf("reading the prober's reply: %w", err)
	}
	if reply.Done < 0 || reply.Done > len(steps) || reply.OK() != (reply.Done == len(steps)) {
		return Reply{}, fmt.Errorf("the prober's reply does not fit its %d steps", len(steps))
	}
	return reply, nil
}
