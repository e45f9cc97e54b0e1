package dockerfile

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/moby/buildkit/frontend/dockerfile/shell"
)

const (
	// maxVariable is the longest that Linux passes to a program.
	maxVariable  = 128 << 10
	maxVariables = 1000
	// maxExpanded bounds the text that variables add to a whole Dockerfile.
	maxExpanded = 64 << 20
)

var errExpansion = fmt.Errorf("variables could expand to over %d MiB", maxExpanded>>20)

// variables has NAME=VALUE pairs, each name once.
type variables []string

func (v variables) index(name string) int {
	return slices.IndexFunc(v, func(pair string) bool {
		return len(pair) > len(name) && pair[len(name)] == '=' && strings.HasPrefix(pair, name)
	})
}

func (v variables) get(name string) (string, bool) {
	if i := v.index(name); i >= 0 {
		return v[i][len(name)+1:], true
	}
	return "", false
}

func (v *variables) set(name, value string) error {
	switch i := v.index(name); {
	case name == "" || strings.Contains(name, "="):
		return fmt.Errorf("%.100q is not a variable's name", name)
	case len(name)+len(value) >= maxVariable:
		return fmt.Errorf("the variable %.100s is over %d KiB", name, maxVariable>>10)
	case i >= 0:
		(*v)[i] = name + "=" + value
	case len(*v) >= maxVariables:
		return fmt.Errorf("there are over %d variables", maxVariables)
	default:
		*v = append(*v, name+"="+value)
	}
	return nil
}

// Expand puts variables in place of $NAME and ${NAME} in a text that has no quoting of its own.
// One in which a $ starts something else stays as it is.
func Expand(text string, env []string) (string, error) {
	lexer, left := shell.NewLex('\\'), maxVariable
	lexer.SkipProcessQuotes, lexer.RawEscapes = true, true
	expanded, _, err := lexer.ProcessWord(text, metered{env, &left})
	if err != nil || !strings.Contains(text, "$") {
		expanded = text
	}
	if left < 0 || len(expanded) >= maxVariable {
		return "", fmt.Errorf("%.40q… is over %d KiB with its variables", text, maxVariable>>10)
	}
	return expanded, nil
}

// metered gives the lexer variables until a budget is spent.
type metered struct {
	variables
	left *int
}

func (m metered) Get(name string) (string, bool) {
	value, ok := m.get(name)
	if *m.left -= len(value); *m.left < 0 {
		return "", ok
	}
	return value, ok
}

func (m metered) Keys() []string { return shell.EnvsFromSlice(m.variables).Keys() }

var replaceAll = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`\$\{([^${}/]+)//`) })

// expander expands words within one budget.
type expander struct {
	lex  *shell.Lex
	left *int
}

func (e expander) word(text string, env variables) (string, error) {
	if err := checkGrowth(text, env); err != nil {
		return "", err
	}
	word, _, err := e.lex.ProcessWord(text, metered{env, e.left})
	*e.left -= len(word)
	return word, e.failure(err)
}

func (e expander) words(text string, env variables) ([]string, error) {
	if err := checkGrowth(text, env); err != nil {
		return nil, err
	}
	words, err := e.lex.ProcessWords(text, metered{env, e.left})
	return words, e.failure(err)
}

func (e expander) failure(err error) error {
	if *e.left < 0 {
		return errExpansion
	}
	if err != nil && len(err.Error()) > 500 { // the lexer quotes the whole word
		return errors.New(err.Error()[:200] + " … " + err.Error()[len(err.Error())-200:])
	}
	return err
}

// forDocuments leaves quotes alone, as a shell does in a here-document.
func (e expander) forDocuments() expander {
	e.lex = shell.NewLex('\\')
	e.lex.SkipProcessQuotes = true
	return e
}

// checkGrowth is for ${A//x/y}, which can multiply a word's length by that of A before any budget sees it.
func checkGrowth(text string, env variables) error {
	if !strings.Contains(text, "${") || !strings.Contains(text, "//") {
		return nil
	}
	size := len(text)
	for _, pair := range env {
		name, value, _ := strings.Cut(pair, "=")
		size += len(value) * (strings.Count(text, "$"+name) + strings.Count(text, "${"+name))
	}
	for _, match := range replaceAll().FindAllStringSubmatch(text, -1) {
		value, _ := env.get(match[1])
		if size *= len(value) + 1; size > 4*maxExpanded {
			return errExpansion
		}
	}
	return nil
}
