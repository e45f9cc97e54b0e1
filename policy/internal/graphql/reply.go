package graphql

import (
	"bytes"
	"encoding/json/jsontext"
	"slices"
	"strings"
)

// place is a key in a reply. Aliases let a request put several fields at one
// place, and the reply does not say which of them it contains. So a value is
// learned only under the names that all of them have.
type place struct {
	keys map[string]*place
	// leaf and inner say that a field without fields, or with them, is here.
	leaf, inner bool
	learn       []string
}

func (p *place) below(key string) *place {
	if p.keys == nil {
		p.keys = map[string]*place{}
	}
	if p.keys[key] == nil {
		p.keys[key] = &place{}
	}
	return p.keys[key]
}

func (p *place) fill(learn []string) {
	if p.leaf {
		learn = slices.DeleteFunc(learn, func(name string) bool { return !slices.Contains(p.learn, name) })
	}
	p.leaf, p.learn = true, learn
}

const (
	// maxPlaces bounds the places of one reply that lead to something to learn.
	maxPlaces = 256
	maxAlias  = 128
)

// prune drops the places that lead to nothing to learn, and counts the rest.
func (p *place) prune() (count int) {
	all := p.keys
	p.keys = nil
	if p.leaf && p.inner {
		return 0
	}
	for key, below := range all {
		if n := below.prune(); n > 0 && len(key) <= maxAlias {
			*p.below(strings.Clone(key)) = *below
			count += n
		}
	}
	if count > 0 || len(p.learn) > 0 {
		count++
	}
	return count
}

// Learn passes keep each value in the reply that the rule marks with @learn.
// It stops where the JSON is cut short or broken.
func (c *Checked) Learn(reply []byte, keep func(name, value string)) {
	_ = c.reply.read(jsontext.NewDecoder(bytes.NewReader(reply)), keep)
}

func (p *place) read(d *jsontext.Decoder, keep func(name, value string)) error {
	if p == nil || d.StackDepth() > 4*maxDepth {
		return d.SkipValue()
	}
	token, err := d.ReadToken()
	if err != nil {
		return err
	}
	kind := token.Kind()
	if kind != '{' && kind != '[' {
		if kind == '"' || kind == '0' {
			for _, name := range p.learn {
				keep(name, token.String())
			}
		}
		return nil
	}
	for d.PeekKind() != '}' && d.PeekKind() != ']' {
		next := p
		if kind == '{' {
			key, err := d.ReadToken()
			if err != nil {
				return err
			}
			next = p.keys[key.String()]
		}
		if err := next.read(d, keep); err != nil {
			return err
		}
	}
	_, err = d.ReadToken()
	return err
}
