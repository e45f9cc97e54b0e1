package e2b

import (
	"encoding/base64"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/fleet"
)

// filter selects sandboxes. Its zero value selects all.
type filter struct {
	metadata map[string]string
	states   []string
	template string
	after    time.Time
}

func parseFilter(query url.Values) (f filter, err error) {
	f.template = query.Get("template")
	for _, value := range query["state"] {
		f.states = append(f.states, strings.Split(value, ",")...)
	}
	if slices.ContainsFunc(f.states, func(state string) bool { return state != "running" && state != "paused" }) {
		return f, badRequest("state is running or paused")
	}
	if text := query.Get("startedAfter"); text != "" {
		if f.after, err = time.Parse(time.RFC3339, text); err != nil {
			return f, badRequest("startedAfter is a time such as 2030-01-31T12:00:00Z")
		}
	}
	// Each name and value is escaped, then the pairs are, then the parameter is.
	pairs, err := url.ParseQuery(query.Get("metadata"))
	f.metadata = map[string]string{}
	for escaped := range pairs {
		name, nameErr := url.PathUnescape(escaped)
		value, valueErr := url.PathUnescape(pairs.Get(escaped))
		f.metadata[name], err = value, errors.Join(err, nameErr, valueErr)
	}
	if err != nil {
		return f, badRequest("metadata is NAME=VALUE pairs joined by &, with each name and value URL-encoded")
	}
	return f, nil
}

func (f filter) selects(info fleet.Info) bool {
	for name, wanted := range f.metadata {
		if value, ok := info.Metadata[name]; !ok || value != wanted {
			return false
		}
	}
	templates := []string{fleet.SnapshotID(info.TemplateID), fleet.SnapshotID(aliasOf(info))}
	return (f.states == nil || slices.Contains(f.states, stateOf(info))) && !info.Started.Before(f.after) && !info.Building &&
		(f.template == "" || slices.Contains(templates, fleet.SnapshotID(f.template)))
}

func (s *Server) selected(c *call) ([]fleet.Info, error) {
	f, err := parseFilter(c.URL.Query())
	if err != nil {
		return nil, err
	}
	infos, err := s.fleet.List(c.Context(), c.key)
	return slices.DeleteFunc(infos, func(info fleet.Info) bool { return !f.selects(info) }), err
}

func (s *Server) list(c *call) error {
	infos, err := s.selected(c)
	if err != nil {
		return err
	}
	return replyPage(c, infos, func(info fleet.Info) string { return position(info.Started, info.ID) }, listedOf)
}

// listRunning is the first version of list, which has no pages.
func (s *Server) listRunning(c *call) error {
	infos, err := s.selected(c)
	if err != nil {
		return err
	}
	slices.SortFunc(infos, func(a, b fleet.Info) int { return b.Started.Compare(a.Started) })
	views := []listed{}
	for _, info := range infos {
		if !info.Paused {
			views = append(views, listedOf(info))
		}
	}
	return reply(c.w, http.StatusOK, views)
}

// position orders items as text. A page's token is the position of its last
// item, so items that come or go between pages shift no others.
func position(at time.Time, id string) string { return fmt.Sprintf("%020d.%s", at.UnixNano(), id) }

// replyPage answers with the page that the call asks for, newest first unless it says otherwise.
func replyPage[T, View any](c *call, items []T, positionOf func(T) string, viewOf func(T) View) error {
	limit, err := number(c, "limit", maxPage, 1, maxPage)
	if err != nil {
		return err
	}
	direction, ok := map[string]int{"": -1, "desc": -1, "asc": 1}[c.URL.Query().Get("order")]
	if !ok {
		return badRequest("order is asc or desc")
	}
	if token := c.URL.Query().Get("nextToken"); token != "" {
		last, err := base64.RawURLEncoding.DecodeString(token)
		if err != nil || strings.IndexByte(string(last), '.') != 20 {
			return badRequest("nextToken is not one that this server gave")
		}
		items = slices.DeleteFunc(items, func(item T) bool { return direction*strings.Compare(positionOf(item), string(last)) <= 0 })
	}
	slices.SortFunc(items, func(a, b T) int { return direction * strings.Compare(positionOf(a), positionOf(b)) })
	if len(items) > int(limit) {
		items = items[:limit]
		c.w.Header().Set("X-Next-Token", base64.RawURLEncoding.EncodeToString([]byte(positionOf(items[limit-1]))))
	}
	views := make([]View, len(items))
	for i, item := range items {
		views[i] = viewOf(item)
	}
	return reply(c.w, http.StatusOK, views)
}

// number reads a parameter of the query.
func number(c *call, name string, absent, least, most int64) (int64, error) {
	text := c.URL.Query().Get(name)
	if text == "" {
		return absent, nil
	}
	n, err := strconv.ParseInt(text, 10, 64)
	if err != nil || n < least || n > most {
		return 0, badRequest("%s must be a whole number from %d to %d", name, least, most)
	}
	return n, nil
}
