package dockerfile

import (
	"bytes"
	"errors"
	"fmt"
	"strings"

	"github.com/moby/buildkit/frontend/dockerfile/instructions"
	"github.com/moby/buildkit/frontend/dockerfile/parser"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/glassroom-sandbox/glassroom/internal/base/errclass"
)

// MaxSize bounds a Dockerfile, and a .dockerignore.
const MaxSize = 1 << 20

const maxInstructions = 2000

// Text returns a Dockerfile or a .dockerignore as UTF-8 with plain line ends. A carriage
// return left in a here-document would break its script.
func Text(data []byte) ([]byte, error) {
	if len(data) > MaxSize {
		return nil, fmt.Errorf("it is over %d MiB", MaxSize>>20)
	}
	text, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	if err != nil || bytes.IndexByte(text, 0) >= 0 {
		return nil, errors.New("it is not a text file; save it as UTF-8")
	}
	text = bytes.ReplaceAll(text, []byte("\r\n"), []byte("\n"))
	if !bytes.Contains(text, []byte("\n")) {
		text = bytes.ReplaceAll(text, []byte("\r"), []byte("\n"))
	}
	return text, nil
}

// parsed is a Dockerfile's instructions. Expanding them changes them, so it serves one plan.
type parsed struct {
	escape  rune
	globals []*instructions.ArgCommand
	stages  []*instructions.Stage
}

func parse(name string, data []byte) (*parsed, error) {
	text, err := Text(data)
	if err != nil {
		return nil, &Error{name, 0, err}
	}
	if syntax, _, at, ok := parser.DetectSyntax(text); ok && !isDockerSyntax(syntax) {
		return nil, &Error{name, firstLine(at), errclass.Unsupported("the syntax %.100q is not supported, only docker/dockerfile", syntax)}
	}
	tree, err := parser.Parse(bytes.NewReader(text))
	if err != nil {
		line := 0
		if located, ok := errors.AsType[*parser.LocationError](err); ok && len(located.Locations) > 0 {
			line = firstLine(located.Locations[0])
		}
		if strings.HasSuffix(err.Error(), "unterminated heredoc") {
			err = fmt.Errorf("%w; its closing word must be alone on a line, with no space before or after it", err)
		}
		return nil, &Error{name, line, err}
	}
	if len(tree.AST.Children) > maxInstructions {
		return nil, &Error{name, 0, fmt.Errorf("it has over %d instructions", maxInstructions)}
	}
	file := &parsed{escape: tree.EscapeToken}
	for _, node := range tree.AST.Children {
		if err := file.add(node); err != nil {
			return nil, &Error{name, node.StartLine, err}
		}
	}
	if len(file.stages) == 0 {
		return nil, &Error{name, 0, errors.New("it has no FROM")}
	}
	return file, nil
}

func (f *parsed) add(node *parser.Node) error {
	instruction, err := instructions.ParseInstruction(node)
	if err != nil {
		return err
	}
	if arg, ok := instruction.(*instructions.ArgCommand); ok && len(f.stages) == 0 {
		f.globals = append(f.globals, arg)
	} else if stage, ok := instruction.(*instructions.Stage); ok {
		f.stages = append(f.stages, stage)
	} else if command, ok := instruction.(instructions.Command); ok && len(f.stages) > 0 {
		f.stages[len(f.stages)-1].AddCommand(command)
	} else {
		return errors.New("only ARG may come before the first FROM")
	}
	return nil
}

// isDockerSyntax accepts Docker's own front end at any version, from any mirror.
func isDockerSyntax(image string) bool {
	image, _, _ = strings.Cut(image, "@")
	if colon := strings.LastIndexByte(image, ':'); colon > strings.LastIndexByte(image, '/') {
		image = image[:colon]
	}
	return strings.HasSuffix("/"+strings.TrimSuffix(image, "-upstream"), "/docker/dockerfile")
}

func firstLine(ranges []parser.Range) int {
	if len(ranges) == 0 {
		return 0
	}
	return ranges[0].Start.Line
}
