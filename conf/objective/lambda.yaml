name: lambda
