// Command policy-plugins sends requests through Kubernetes' own admission policy plugins, from k8s.io/apiserver.
//
// It replaces the API servers that the tests cannot run. Its input is a JSON list of policies and bindings, and
// then one AdmissionRequest after another. It answers each request with one line of JSON.
//
// The only argument is a kubeconfig. The command reads Namespaces and OpenAPI schemas from that cluster, and changes
// nothing in it.
package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"os"

	"github.com/go-logr/logr"
	admissionv1 "k8s.io/api/admission/v1"
	"k8s.io/klog/v2"
)

func main() {
	// Discard the log, because the answers already contain every relevant error.
	klog.SetLogger(logr.Discard())
	if len(os.Args) != 2 {
		log.Fatal("usage: policy-plugins KUBECONFIG")
	}
	if err := serve(os.Args[1], json.NewDecoder(os.Stdin), json.NewEncoder(os.Stdout)); err != nil {
		log.Fatal(err)
	}
}

func serve(kubeconfig string, in *json.Decoder, out *json.Encoder) error {
	var policies []json.RawMessage
	if err := in.Decode(&policies); err != nil {
		return fmt.Errorf("cannot read the policies: %w", err)
	}
	plugins, err := startPlugins(kubeconfig, policies)
	if err != nil {
		return fmt.Errorf("cannot start the plugins: %w", err)
	}
	for {
		var request admissionv1.AdmissionRequest
		if err := in.Decode(&request); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return fmt.Errorf("cannot read a request: %w", err)
		}
		answer, err := plugins.admit(&request)
		if err != nil {
			return err
		}
		if err := out.Encode(answer); err != nil {
			return err
		}
	}
}
