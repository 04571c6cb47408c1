package main

import (
	"errors"
	"fmt"
	"log/slog"
	"os"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
)

// dial connects to NATS, and reconnects for as long as it takes. It calls closed if the connection ends for good.
func dial(url string, closed func(error), options ...nats.Option) (*nats.Conn, error) {
	options = append(options,
		nats.Name("prover"),
		nats.MaxReconnects(-1),
		nats.ReconnectWait(time.Second),
		nats.IgnoreAuthErrorAbort(), // A server that refuses a login it once took may yet be mended.
		nats.ErrorHandler(func(_ *nats.Conn, _ *nats.Subscription, err error) { slog.Warn("NATS refuses", "error", err) }),
		nats.ClosedHandler(func(conn *nats.Conn) { closed(errors.Join(nats.ErrConnectionClosed, conn.LastError())) }),
	)
	conn, err := nats.Connect(url, options...)
	if err != nil {
		return nil, fmt.Errorf("connecting to NATS: %w", err)
	}
	return conn, nil
}

// login returns the options that log in with a file of credentials, if one is named.
func login(path string) ([]nats.Option, error) {
	if path == "" {
		return nil, nil
	}
	text, err := readSecret(path)
	switch {
	case err != nil:
		return nil, fmt.Errorf("-creds: %w", err)
	case strings.Contains(text, "BEGIN NATS USER JWT"):
		return []nats.Option{nats.UserCredentials(path)}, nil
	case !strings.Contains(text, ":") || strings.ContainsAny(text, "\r\n\x00"):
		return nil, fmt.Errorf("-creds: %q is neither a NATS credentials file nor one line of USER:PASSWORD or :TOKEN", path)
	}
	// The file is read at each login, so that a changed password needs no restart.
	read := func() (user, secret string) {
		text, err := readSecret(path)
		if err != nil {
			slog.Warn("cannot read the credentials", "error", err)
		}
		user, secret, _ = strings.Cut(text, ":")
		return user, secret
	}
	if !strings.HasPrefix(text, ":") {
		return []nats.Option{nats.UserInfoHandler(read)}, nil
	}
	token := func() string {
		_, secret := read()
		return secret
	}
	return []nats.Option{nats.TokenHandler(token)}, nil
}

// readSecret returns a file's text without what editors add.
func readSecret(path string) (string, error) {
	text, err := os.ReadFile(path)
	return strings.TrimSpace(strings.TrimPrefix(string(text), "\ufeff")), err
}
