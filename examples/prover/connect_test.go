package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
)

func secretFile(t *testing.T, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "creds")
	must(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

// guarded starts a server with the port, store and login that options give.
func guarded(t *testing.T, options *server.Options) *server.Server {
	t.Helper()
	options.Host = "127.0.0.1"
	options.NoSigs = true
	options.JetStream = true
	s, err := runServer(options)
	must(t, err)
	t.Cleanup(s.Shutdown)
	return s
}

func TestAWorkerLogsInAgainOnceItsServerIsMendedOrItsPasswordChanged(t *testing.T) {
	t.Parallel()
	port, store := freePort(t), t.TempDir()
	var s *server.Server
	restart := func(password string) {
		if s != nil {
			s.Shutdown()
			s.WaitForShutdown()
		}
		s = guarded(t, &server.Options{Port: port, StoreDir: store, Username: "prover", Password: password})
	}
	restart("a:b")
	creds := secretFile(t, "\ufeffprover:a:b\r\n")
	_, logged := start(t, "worker", "-nats", s.ClientURL(), "-creds", creds, "-keys", keyDir)
	logged("working")
	prove := func(password string) {
		q := connect(t, s.ClientURL(), nats.UserInfo("prover", password))
		q.proved(testSettings(t, 64*mib), q.send(fmt.Sprint("job-", len(password))))
		q.Close()
	}

	restart("a mistake")
	for range 3 {
		logged("authorization violation")
	}
	restart("a:b")
	prove("a:b")

	restart("the next")
	must(t, os.WriteFile(creds, []byte("prover:the next"), 0o600))
	prove("the next")
}

func TestAWorkerExitsIfItsConnectionIsClosedForGood(t *testing.T) {
	t.Parallel()
	s, err := startServer(t.TempDir(), 0)
	must(t, err)
	defer s.Shutdown()
	q, err := openQueue(t.Context(), s.ClientURL())
	must(t, err)
	q.Close()
	if _, err := (fleet{}).workOn(t.Context(), q, testSettings(t, 64*mib)); !errors.Is(err, nats.ErrConnectionClosed) {
		t.Errorf("the worker ended with %v", err)
	}
}

func TestAFleetPutsNoSecretOnItsWorkersCommandLines(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("it reads /proc")
	}
	t.Parallel()
	s := guarded(t, &server.Options{Port: server.RANDOM_PORT, StoreDir: t.TempDir(), Authorization: "sesame"})
	for _, login := range [][]string{
		{"-nats", strings.Replace(s.ClientURL(), "//", "//sesame@", 1), "-key-url", "http://127.0.0.1:1/?token=sesame"},
		{"-nats", s.ClientURL(), "-creds", secretFile(t, ":sesame\n")},
	} {
		fleet, logged := start(t, append([]string{"fleet", "-keys", keyDir, "-workers", "1", "-count", "0"}, login...)...)
		line, err := os.ReadFile("/proc/" + logged("working pid=") + "/cmdline")
		must(t, err)
		if strings.Contains(string(line), "sesame") {
			t.Errorf("the worker's command line is %q", line)
		}
		must(t, fleet.Process.Signal(os.Interrupt))
		must(t, fleet.Wait())
	}
}

func TestBadCredentialsAreRefusedWithoutBeingShown(t *testing.T) {
	for _, text := range []string{"", "sesame", "a:sesame\nb:sesame", "\xff\xfea\x00:\x00"} {
		_, err := login(secretFile(t, text))
		if err == nil || !strings.Contains(err.Error(), "USER:PASSWORD") || strings.Contains(err.Error(), "sesame") {
			t.Errorf("%q: %v", text, err)
		}
	}
}
