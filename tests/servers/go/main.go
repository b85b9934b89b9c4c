// A webhook server on Go's standard library, as most real ones are.
// It follows src/roles/tls_server.rs, and takes its Config as JSON.
package main

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"fmt"
	"log"
	"net"
	"net/http"
	"os"
	"strings"
	"time"
)

type config struct {
	Pod         string
	Listen      string
	Identity    struct{ Cert, Key string }
	Version     string
	ClientCA    string `json:"client_ca"`
	IdleSeconds int    `json:"idle_seconds"`
	HTTP2       bool
	Optional    bool `json:"client_certificate_optional"`
	OnlyP384    bool `json:"only_p384"`
}

type review struct {
	APIVersion string
	Kind       string
	Request    struct {
		UID    string
		Object struct {
			Data struct{ Handler, Manner string }
		}
	}
}

type manner struct {
	ID      int
	DelayMS int `json:"delay_ms"`
	Spaces  int
}

var versions = map[string]uint16{"1.1": tls.VersionTLS11, "1.2": tls.VersionTLS12, "1.3": tls.VersionTLS13}

func main() {
	var c config
	check(json.Unmarshal([]byte(os.Args[1]), &c))

	server := http.Server{
		Handler:     c,
		IdleTimeout: time.Duration(c.IdleSeconds) * time.Second,
		TLSConfig:   &tls.Config{MinVersion: versions[c.Version], MaxVersion: versions[c.Version]},
	}
	if !c.HTTP2 {
		server.TLSNextProto = map[string]func(*http.Server, *tls.Conn, http.Handler){}
	}
	if c.OnlyP384 {
		server.TLSConfig.CurvePreferences = []tls.CurveID{tls.CurveP384}
	}
	if c.ClientCA != "" {
		pem, err := os.ReadFile(c.ClientCA)
		check(err)
		server.TLSConfig.ClientAuth = tls.RequireAndVerifyClientCert
		if c.Optional {
			server.TLSConfig.ClientAuth = tls.VerifyClientCertIfGiven
		}
		server.TLSConfig.ClientCAs = x509.NewCertPool()
		server.TLSConfig.ClientCAs.AppendCertsFromPEM(pem)
	}
	listener, err := net.Listen("tcp", c.Listen)
	check(err)
	fmt.Println("ready")
	if c.Identity.Cert == "" {
		check(server.Serve(tls.NewListener(listener, server.TLSConfig)))
	}
	check(server.ServeTLS(listener, c.Identity.Cert, c.Identity.Key))
}

func (c config) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	fmt.Println(r.Proto)
	var in review
	if json.NewDecoder(r.Body).Decode(&in) != nil {
		return // A probe, or a request for discovery.
	}
	var m manner
	if text := in.Request.Object.Data.Manner; text != "" {
		check(json.Unmarshal([]byte(text), &m))
	}
	if m.ID != 0 {
		fmt.Printf("call %d.\n", m.ID)
	}
	time.Sleep(time.Duration(m.DelayMS) * time.Millisecond)
	switch handler := in.Request.Object.Data.Handler; handler {
	case "allow-late":
		time.Sleep(time.Second)
		fallthrough
	case "allow":
		w.Header().Set("Content-Type", "application/json")
		response := map[string]any{"uid": in.Request.UID, "allowed": true, "warnings": []string{"served by " + c.Pod}}
		body, err := json.Marshal(map[string]any{"apiVersion": in.APIVersion, "kind": in.Kind, "response": response})
		check(err)
		// It fails if the caller has left.
		_, _ = fmt.Fprintln(w, string(body)+strings.Repeat(" ", m.Spaces))
	case "hang":
		<-r.Context().Done()
		panic(http.ErrAbortHandler)
	case "close":
		// As after a panic in a real handler, Go sends close_notify and then FIN.
		panic(http.ErrAbortHandler)
	case "reset":
		conn, _, err := http.NewResponseController(w).Hijack()
		check(err)
		socket := conn.(*tls.Conn).NetConn().(*net.TCPConn)
		check(socket.SetLinger(0))
		check(socket.Close())
	default:
		log.Fatalf("this server has no handler %s", handler)
	}
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
