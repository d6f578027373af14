"""LangChain's OpenAI and Anthropic models, set up by their environment alone."""

from langchain.agents import create_agent
from langchain.chat_models import init_chat_model
from langchain.messages import HumanMessage
from langchain_openai import OpenAIEmbeddings
from pydantic import BaseModel


class Tide(BaseModel):
    """A tide."""

    height: int


def tide(harbour: str) -> str:
    """Tells the tide."""
    return "High"


for provider in ("openai", "anthropic"):
    model = init_chat_model("chat", model_provider=provider)
    print(create_agent(model, [tide]).invoke({"messages": ["Which tide is it?"]})["messages"][-1].text)
    print("".join(chunk.text for chunk in model.stream("Which tide is it?")))
    print(model.with_structured_output(Tide).invoke("How high is it?"))
print(model.get_num_tokens_from_messages([HumanMessage("Which tide is it?")]))
# By default it sends OpenAI's own token ids, which mean other words to any other model.
print(len(OpenAIEmbeddings(model="embed", check_embedding_ctx_length=False).embed_query("High tide")))
