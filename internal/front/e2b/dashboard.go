package e2b

import (
	"context"
	"errors"
	"net/http"

	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/keys"
	"github.com/glassroom-sandbox/glassroom/internal/front/web"
	"github.com/glassroom-sandbox/glassroom/internal/store"
)

// Dashboard is the part of a Config for the dashboard and /glassroom/v1.
type Dashboard struct {
	// Token is the operator's. With none, only keys are let in.
	Token web.Token
	Names []string
}

// routeDashboard puts the dashboard in the server's origin. That is safe only
// while tame keeps a sandbox's answers from running there.
func (s *Server) routeDashboard() {
	s.mux.Handle(web.Prefix, web.New(web.Config{Store: s.config.Store, Names: s.config.Dashboard.Names, Authorize: s.authorize}))
	s.mux.Handle("GET /{$}", http.RedirectHandler(web.Prefix, http.StatusFound))
}

// authorize shows a key its own runs, and the operator those of every key. The
// other runs in the state folder stay off the network.
func (s *Server) authorize(token string) (web.Access, error) {
	if s.config.Dashboard.Token.Is(token) {
		return web.Access{Sees: func(info store.Info) bool { return info.Sandbox != "" }, Decides: true}, nil
	}
	key, err := s.fleet.Key(context.Background(), token)
	if errors.Is(err, keys.ErrUnknown) {
		return web.Access{}, web.ErrUnknownToken
	} else if err != nil {
		return web.Access{}, err
	}
	return web.Access{Sees: func(info store.Info) bool { return info.Owner == key.ID }}, s.rates.take(key)
}
