package mcptools

import (
	"context"
	"fmt"
	"io"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/glassroom-sandbox/glassroom"
	"github.com/glassroom-sandbox/glassroom/internal/guest/interpreter/contexts"
)

// maxImages bounds the bytes of the images that one execution returns.
const maxImages = 4 << 20

// coder runs code in one context for each language.
type coder struct{ *contexts.Set }

func newCoder(sandbox *glassroom.Sandbox, env []string) coder {
	return coder{contexts.New(contexts.Config{Start: func(driver contexts.Command) (contexts.Process, error) {
		process, err := sandbox.Exec(context.Background(), glassroom.Command{
			Args: driver.Args, Env: env, Dir: driver.Dir, Stdin: driver.Stdin, Stdout: driver.Stdout, Stderr: driver.Stderr, Relayed: true,
		})
		if err != nil {
			return nil, err
		}
		return process, nil
	}})}
}

type codeInput struct {
	Code     string `json:"code"`
	Language string `json:"language,omitempty" jsonschema:"python, which is the default, javascript, typescript, bash, r or java"`
}

func (c coder) run(ctx context.Context, in codeInput) (*mcp.CallToolResult, error) {
	language, err := contexts.ParseLanguage(in.Language)
	if err != nil {
		return nil, err
	}
	shared, err := c.Default(language)
	if err != nil {
		return nil, err
	}
	out, room := &clipped{}, maxImages
	var images []mcp.Content
	outcome, err := shared.Execute(ctx, contexts.Request{Code: in.Code}, func(shown contexts.Output) {
		_, _ = io.WriteString(out, shown.Stdout+shown.Stderr)
		if shown.Result == nil {
			return
		}
		fmt.Fprintln(out, shown.Result.Text)
		image := &mcp.ImageContent{MIMEType: "image/png", Data: shown.Result.PNG}
		if image.Data == nil {
			image = &mcp.ImageContent{MIMEType: "image/jpeg", Data: shown.Result.JPEG}
		}
		if len(image.Data) > room {
			fmt.Fprintf(out, "[an image is left out, as they are over %d MiB together]\n", maxImages>>20)
		} else if len(image.Data) > 0 {
			images, room = append(images, image), room-len(image.Data)
		}
	})
	if err != nil {
		return nil, err
	}
	said := out.String()
	if f := outcome.Failure; f != nil {
		said += fmt.Sprintf("%.200s: %.2000s\n%.20000s", f.Name, f.Value, f.Traceback)
	}
	result := text(said, outcome.Failure != nil)
	result.Content = append(result.Content, images...)
	return result, nil
}
