// Command apiserver is the API server for custom resources, at the version in go.mod, on its own.
//
// Upstream's command delegates credentials, permissions and admission to a kube-apiserver. This one
// reads --token-auth-file and --client-ca-file, lets only system:masters in, and admits everything.
package main

import (
	"log"
	"os"

	"github.com/spf13/pflag"
	"k8s.io/apiextensions-apiserver/pkg/cmd/server/options"
	"k8s.io/apiserver/pkg/admission"
	"k8s.io/apiserver/pkg/authentication/group"
	"k8s.io/apiserver/pkg/authentication/request/anonymous"
	"k8s.io/apiserver/pkg/authentication/request/bearertoken"
	"k8s.io/apiserver/pkg/authentication/request/union"
	"k8s.io/apiserver/pkg/authentication/request/x509"
	"k8s.io/apiserver/pkg/authentication/token/tokenfile"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/authorization/authorizerfactory"
	"k8s.io/apiserver/pkg/server"
	"k8s.io/apiserver/pkg/server/dynamiccertificates"
	"k8s.io/client-go/informers"
)

func main() {
	if err := run(); err != nil {
		log.Fatal(err)
	}
}

func run() error {
	opts := options.NewCustomResourceDefinitionsServerOptions(os.Stdout, os.Stderr)
	opts.AddFlags(pflag.CommandLine)
	// Upstream's flags include --client-ca-file, which fills this.
	clientCert := &opts.RecommendedOptions.Authentication.ClientCert
	tokenFile := pflag.String("token-auth-file", "", "static bearer tokens, as for kube-apiserver")
	pflag.Parse()
	detach(opts)

	if err := opts.ServerRunOptions.ComponentGlobalsRegistry.Set(); err != nil {
		return err
	}
	if err := opts.Complete(); err != nil {
		return err
	}
	if err := opts.Validate(); err != nil {
		return err
	}
	config, err := opts.Config()
	if err != nil {
		return err
	}
	config.GenericConfig.SharedInformerFactory = nil
	if err := guard(&config.GenericConfig.Config, *tokenFile, clientCert.ClientCA); err != nil {
		return err
	}
	completed := config.Complete()
	// In a cluster the aggregator answers /apis.
	completed.GenericConfig.EnableDiscovery = true
	extensions, err := completed.New(server.NewEmptyDelegate())
	if err != nil {
		return err
	}
	return extensions.GenericAPIServer.PrepareRun().RunWithContext(server.SetupSignalContext())
}

// detach turns off everything that would call another API server.
func detach(opts *options.CustomResourceDefinitionsServerOptions) {
	recommended := opts.RecommendedOptions
	recommended.Authentication = nil
	recommended.Authorization = nil
	recommended.Admission = nil
	recommended.CoreAPI = nil
	recommended.Features.EnablePriorityAndFairness = false
	// Config takes a Service lister for conversion webhooks from this factory, which never starts.
	recommended.ExtraAdmissionInitializers = func(config *server.RecommendedConfig) ([]admission.PluginInitializer, error) {
		config.SharedInformerFactory = informers.NewSharedInformerFactory(nil, 0)
		return nil, nil
	}
}

// guard answers as kube-apiserver does: 401 for bad credentials, 403 for none or too few.
func guard(config *server.Config, tokenFile, clientCAFile string) error {
	tokens, err := tokenfile.NewCSV(tokenFile)
	if err != nil {
		return err
	}
	clientCA, err := dynamiccertificates.NewDynamicCAContentFromFile("client-ca", clientCAFile)
	if err != nil {
		return err
	}
	known := union.New(x509.NewDynamic(clientCA.VerifyOptions, x509.CommonNameUserConversion), bearertoken.New(tokens))
	config.Authentication.Authenticator = union.NewFailOnError(group.NewAuthenticatedGroupAdder(known), anonymous.NewAuthenticator(nil))
	config.Authorization.Authorizer = authorizerfactory.NewPrivilegedGroups(user.SystemPrivilegedGroup)
	return config.Authentication.ApplyClientCert(clientCA, config.SecureServing)
}
